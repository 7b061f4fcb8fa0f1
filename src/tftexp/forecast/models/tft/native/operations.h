// The differentiable operations of a TFT. A backward pass adds to the gradients of its inputs.
#pragma once
#include "tape.h"

#define EACH_CELL(tensor) EACH(t, (tensor).rows()) EACH(c, (tensor).columns())

// Layers are offsets into the flat weights, or -1 for a part that is absent. layout.py writes them.
struct Linear { int weight, bias, outputs, inputs; };
struct Norm { int scale, shift; };
struct Lstm { Linear input, recurrent; };
struct State { Tensor hidden, cell; };

class Operations : public Tape {
 public:
  float *weights, *gradients;
  float rate;  // Of dropout.
  Bits seeds;

  Operations(float* weights, float* gradients, float rate)
      : Tape(gradients), weights(weights), gradients(gradients), rate(rate) {}

  Variable<float> matrix_of(Linear layer) const {
    Matrix<float> x{weights + layer.weight, layer.outputs, layer.inputs, layer.inputs, 1}, dx = x;
    dx.start = gradients ? gradients + layer.weight : nullptr;
    return {x, dx};
  }

  // y += a times the transpose of b
  template <class T>
  Tensor multiply(Tensor a, Variable<T> b, Tensor y) {
    add_product(y.x, a.x, b.x);
    on_backward([=] {
      if (a.dx.start) add_product(a.dx, y.dx, b.x.transposed());
      add_product(b.dx, y.dx.transposed(), a.x.transposed());
    });
    return y;
  }

  Tensor linear(Linear layer, Tensor a) { return linear(layer, a, tensor(a.rows(), layer.outputs)); }

  Tensor linear(Linear layer, Tensor a, Tensor y) {
    EACH(c, y.columns()) {
      Vec bias = ZERO + (layer.bias < 0 ? 0 : weights[layer.bias + c]);
      EACH(t, y.rows()) y.x(t, c) = bias;
    }
    if (layer.bias >= 0) on_backward([=] { add_bias_gradient(layer.bias, y.dx); });
    return multiply(a, matrix_of(layer), y);
  }

  // y += factor * a. An `a` of one row is added to all rows.
  void add(Tensor a, Tensor y, float factor = 1) {
    if (a.rows() == 1) a.x.row_stride = a.dx.row_stride = 0;
    EACH_CELL(y) y.x(t, c) += factor * a.x(t, c);
    on_backward([=] { EACH_CELL(y) a.dx(t, c) += factor * y.dx(t, c); });
  }

  // y += share * a, where `share` is one column.
  void add_share(Tensor a, Tensor share, Tensor y) {
    EACH_CELL(y) y.x(t, c) += share.x(t, 0) * a.x(t, c);
    on_backward([=] {
      EACH(t, y.rows()) {
        Vec sum = ZERO, factor = share.x(t, 0);
        EACH(c, y.columns()) sum += y.dx(t, c) * a.x(t, c), a.dx(t, c) += factor * y.dx(t, c);
        share.dx(t, 0) += sum;
      }
    });
  }

  // In place.
  Tensor elu(Tensor y) {
    EACH_CELL(y) y.x(t, c) = y.x(t, c) > 0 ? y.x(t, c) : exponential(y.x(t, c)) - 1;
    on_backward([=] { EACH_CELL(y) y.dx(t, c) *= y.x(t, c) > 0 ? ZERO + 1 : y.x(t, c) + 1; });
    return y;
  }

  // A mask follows from its window's seed and a count, so it need not be kept.
  Tensor dropout(Tensor a) {
    if (rate == 0) return a;
    Tensor y = tensor(a.rows(), a.columns());
    unsigned first = std::exchange(draws, draws + a.rows() * a.columns()), dropped = rate * 4294967295.0;
    auto mask = [=, seeds = seeds, kept = ZERO + 1 / (1 - rate)](int t, int c) {
      return scrambled(seeds + (first + t * a.columns() + c) * 0x9e3779b9U) > dropped ? kept : ZERO;
    };
    EACH_CELL(y) y.x(t, c) = a.x(t, c) * mask(t, c);
    on_backward([=] { EACH_CELL(y) a.dx(t, c) += y.dx(t, c) * mask(t, c); });
    return y;
  }

  // The first half of `a`, gated by its second half, plus `skip`. It overwrites the second half.
  Tensor gate(Tensor a, Tensor skip) {
    Tensor y = tensor(skip.rows(), skip.columns()), gates = a.some_columns(y.columns(), y.columns());
    EACH_CELL(y) y.x(t, c) = a.x(t, c) * (gates.x(t, c) = sigmoid(gates.x(t, c))) + skip.x(t, c);
    on_backward([=] {
      EACH_CELL(y) {
        Vec dy = y.dx(t, c), open = gates.x(t, c);
        skip.dx(t, c) += dy, a.dx(t, c) += dy * open, gates.dx(t, c) += dy * open * (1 - open) * a.x(t, c);
      }
    });
    return y;
  }

  // It overwrites `a` with its standardised values.
  Tensor norm(Norm layer, Tensor a) {
    Tensor y = tensor(a.rows(), a.columns());
    Matrix<Vec> inverse = matrix(a.rows(), 1);
    const float *scale = weights + layer.scale, *shift = weights + layer.shift, share = 1.f / a.columns();
    EACH(t, a.rows()) {
      Vec sum = ZERO, squares = ZERO;
      EACH(c, a.columns()) sum += a.x(t, c);
      EACH(c, a.columns()) a.x(t, c) -= sum * share, squares += a.x(t, c) * a.x(t, c);
      inverse(t, 0) = inverse_root(squares * share + 1e-5f);
    }
    EACH_CELL(y) y.x(t, c) = (a.x(t, c) *= inverse(t, 0)) * scale[c] + shift[c];
    on_backward([=] {
      EACH(t, a.rows()) {
        Vec sum = ZERO, products = ZERO, factor = inverse(t, 0);
        EACH(c, a.columns()) sum += y.dx(t, c) * scale[c], products += y.dx(t, c) * scale[c] * a.x(t, c);
        sum *= share, products *= share;
        EACH(c, a.columns()) a.dx(t, c) += factor * (y.dx(t, c) * scale[c] - sum - a.x(t, c) * products);
      }
      add_totals(gradients + layer.scale, a.columns(), a.rows(), [&](int t, int c) { return y.dx(t, c) * a.x(t, c); });
      add_bias_gradient(layer.shift, y.dx);
    });
    return y;
  }

  // Linear interpolation to another width, times twice the sigmoid of a weight for each output.
  Tensor resample(int mask, int width, Tensor a) {
    Tensor y = tensor(a.rows(), width);
    auto for_each_output = [=](auto use) {
      EACH(c, width) {
        float place = width > 1 ? float(a.columns() - 1) / (width - 1) * c : 0;
        float open = sigmoid(ZERO + weights[mask + c])[0], upper = 2 * open * (place - int(place));
        use(c, int(place), least(place + 1, a.columns() - 1), 2 * open - upper, upper, open);
      }
    };
    for_each_output([&](int c, int low, int high, float lower, float upper, float) {
      EACH(t, y.rows()) y.x(t, c) = lower * a.x(t, low) + upper * a.x(t, high);
    });
    on_backward([=] {
      for_each_output([&](int c, int low, int high, float lower, float upper, float open) {
        Vec sum = ZERO;
        EACH(t, y.rows()) {
          Vec dy = y.dx(t, c);
          sum += dy * (lower * a.x(t, low) + upper * a.x(t, high));
          a.dx(t, low) += lower * dy, a.dx(t, high) += upper * dy;
        }
        gradients[mask + c] += (1 - open) * lane_sums<1>(&sum)[0];
      });
    });
    return y;
  }

  // In place, along each row, of `factor` times the values. Those where `hidden(t, c)` count as `fill`.
  template <class Hidden>
  Tensor softmax(Tensor y, float factor, float fill, Hidden hidden) {
    EACH(t, y.rows()) {
      Vec most = ZERO - __builtin_inff(), sum = ZERO;
      EACH(c, y.columns()) {
        Vec value = y.x(t, c) = hidden(t, c) ? ZERO + fill : factor * y.x(t, c);
        most = value > most ? value : most;
      }
      EACH(c, y.columns()) sum += y.x(t, c) = exponential(y.x(t, c) - most);
      sum = 1 / sum;
      EACH(c, y.columns()) y.x(t, c) *= sum;
    }
    on_backward([=] {
      EACH(t, y.rows()) {
        Vec sum = ZERO;
        EACH(c, y.columns()) sum += y.dx(t, c) * y.x(t, c);
        EACH(c, y.columns()) y.dx(t, c) = hidden(t, c) ? ZERO : factor * y.x(t, c) * (y.dx(t, c) - sum);
      }
    });
    return y;
  }

  // One layer's outputs, which are zero from each window's length on. `state` becomes that at the window's last step.
  Tensor lstm(Lstm layer, Tensor a, Ints lengths, State& state) {
    int steps = a.rows(), width = layer.recurrent.inputs;
    State first = state, last = state = {zeros(1, width), zeros(1, width)};
    Tensor hidden = tensor(steps + 1, width);
    Matrix<Vec> gates = matrix(steps, 4 * width), cell = matrix(steps + 1, width);
    Variable<float> input = matrix_of(layer.input), recurrent = matrix_of(layer.recurrent);
    EACH(c, width) hidden.x(0, c) = first.hidden.x(0, c), cell(0, c) = first.cell.x(0, c);
    EACH(t, steps) {
      if (t % 4 == 0) {
        Matrix<Vec> next = gates.some_rows(t, least(4, steps - t));
        EACH(s, next.rows) EACH(c, 4 * width)
          next(s, c) = ZERO + (weights[layer.input.bias + c] + weights[layer.recurrent.bias + c]);
        add_product(next, a.x.some_rows(t, next.rows), input.x);
      }
      add_product(gates.some_rows(t, 1), hidden.x.some_rows(t, 1), recurrent.x);
      EACH(c, width) {
        Vec &in = gates(t, c), &forget = (&in)[width], &news = (&in)[2 * width], &out = (&in)[3 * width];
        in = sigmoid(in), forget = sigmoid(forget), news = hyperbolic_tangent(news), out = sigmoid(out);
        cell(t + 1, c) = forget * cell(t, c) + in * news;
      }
      EACH(c, width) {
        hidden.x(t + 1, c) = t < lengths ? gates(t, 3 * width + c) * hyperbolic_tangent(cell(t + 1, c)) : ZERO;
        last.hidden.x(0, c) = t < lengths ? hidden.x(t + 1, c) : last.hidden.x(0, c);
        last.cell.x(0, c) = t < lengths ? cell(t + 1, c) : last.cell.x(0, c);
      }
    }
    // Each gate is replaced by its gradient, and the last cell's gradient is carried back in its own place.
    on_backward([=] {
      for (int t = steps - 1; t >= 0; --t) {
        EACH(c, width) {
          Vec &in = gates(t, c), &forget = (&in)[width], &news = (&in)[2 * width], &out = (&in)[3 * width];
          Vec dh = t < lengths ? hidden.dx(t + 1, c) + (t == lengths - 1 ? last.hidden.dx(0, c) : ZERO) : ZERO;
          Vec squashed = hyperbolic_tangent(cell(t + 1, c)), &carried = last.cell.dx(0, c);
          Vec dc = t < lengths ? carried + dh * out * (1 - squashed * squashed) : ZERO, d_news = dc * in;
          carried = t < lengths ? dc * forget : carried;
          out = dh * squashed * out * (1 - out), forget = dc * cell(t, c) * forget * (1 - forget);
          in = d_news * news * (1 - in), news = d_news * (1 - news * news);
        }
        add_product(hidden.dx.some_rows(t, 1), gates.some_rows(t, 1), recurrent.x.transposed());
        if (t % CHUNK) continue;
        Matrix<Vec> done = gates.some_rows(t, least(CHUNK, steps - t));
        add_product(a.dx.some_rows(t, done.rows), done, input.x.transposed());
        add_product(input.dx, done.transposed(), a.x.some_rows(t, done.rows).transposed());
        add_product(recurrent.dx, done.transposed(), hidden.x.some_rows(t, done.rows).transposed());
        add_bias_gradient(layer.input.bias, done), add_bias_gradient(layer.recurrent.bias, done);
      }
      EACH(c, width) first.hidden.dx(0, c) += hidden.dx(0, c), first.cell.dx(0, c) += last.cell.dx(0, c);
    });
    return hidden.some_rows(1, steps);
  }

 private:
  void add_bias_gradient(int bias, Matrix<Vec> dy) { add_totals(gradients + bias, dy.columns, dy.rows, dy); }
};
