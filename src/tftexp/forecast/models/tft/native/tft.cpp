// pytorch-forecasting's TFT, for one group of LANES windows.
#include <memory>

#include "operations.h"

struct Gate { Linear layer; Norm norm; };
struct Resample { int mask, width; Norm norm; };
struct Residual { Linear first, context, second; Gate gate; Resample skip; };
// `layer` is a number's prescaler, or the table of a category, whose `columns` are looked up and summed.
struct Input { int column, columns, is_padded; Linear layer; Residual network; };
struct Selection { int first_input, inputs; Residual network; };
struct Head { Linear query, key; };
// The layout is this, followed by the LSTM layers, the heads, the output layers and the inputs.
struct Model {
  int width, depth, heads, targets, is_causal;
  Selection of_static, of_past, of_future;
  Residual for_selection, for_hidden, for_cell, for_enrichment, enrichment, feed_forward;
  Gate after_lstm, after_attention, before_output;
  Linear value, joining;
};

// Contiguous tensors of all windows. `shares` and `attention` are results, and `attention` may be null.
struct Period { float* reals; long long *codes, *lengths; float* shares; int steps; };
struct Batch {
  Period first_step, past, future;
  float *output, *attention;
  int windows, reals, codes, outputs;
  unsigned seed;
  float rate, mask_bias;
};

class Pass : Operations {
 public:
  Pass(const Model* model, float* weights, float* gradients, const Batch* batch, int first)
      : Operations(weights, gradients, batch->rate), model(*model), batch(*batch), first(first) {
    lstms = reinterpret_cast<const Lstm*>(model + 1);
    heads = reinterpret_cast<const Head*>(lstms + 2 * model->depth);
    targets = reinterpret_cast<const Linear*>(heads + model->heads);
    inputs = reinterpret_cast<const Input*>(targets + model->targets);
    EACH(lane, LANES) {
      seeds[lane] = window(lane);
      past_lengths[lane] = batch->past.lengths[window(lane)], future_lengths[lane] = batch->future.lengths[window(lane)];
    }
    seeds = scrambled(scrambled(seeds) + batch->seed);
  }

  void forward() {
    Tensor constant = select(model.of_static, batch.first_step, 1, {});
    Tensor for_selection = residual(model.for_selection, constant);
    Tensor past = select(model.of_past, batch.past, batch.past.steps, for_selection), encoded = past;
    Tensor future = select(model.of_future, batch.future, batch.future.steps, for_selection), decoded = future;
    State initial{residual(model.for_hidden, constant), residual(model.for_cell, constant)};
    EACH(depth, model.depth) {
      State state = initial;
      encoded = lstm(lstms[2 * depth], depth ? dropout(encoded) : encoded, past_lengths, state);
      decoded = lstm(lstms[2 * depth + 1], depth ? dropout(decoded) : decoded, future_lengths, state);
    }

    int context = past.rows(), horizon = future.rows(), size = model.value.outputs;
    Tensor for_enrichment = residual(model.for_enrichment, constant);
    Tensor keys = tensor(context + horizon, model.heads * size), values = tensor(context + horizon, size);
    auto enrich = [=](Tensor x, int step) {
      Tensor y = residual(model.enrichment, x, for_enrichment), own = keys.some_rows(step, x.rows());
      EACH(head, model.heads) linear(heads[head].key, y, own.some_columns(head * size, size));
      linear(model.value, y, values.some_rows(step, x.rows()));
      return y;
    };
    in_chunks(context, [=](int t, int n) {
      enrich(gate_norm(model.after_lstm, dropout(encoded.some_rows(t, n)), past.some_rows(t, n)), t);
    });
    Tensor gated = zeros(horizon, model.width), enriched = zeros(horizon, model.width);
    in_chunks(horizon, [=](int t, int n) {
      Tensor x = gate_norm(model.after_lstm, dropout(decoded.some_rows(t, n)), future.some_rows(t, n));
      add(x, gated.some_rows(t, n)), add(enrich(x, context + t), enriched.some_rows(t, n));
    });

    Tensor attended = zeros(horizon, size);
    EACH(head, model.heads) in_chunks(horizon, [=](int t, int n) {
      Tensor shares = attention(head, t, enriched.some_rows(t, n), keys.some_columns(head * size, size));
      add(dropout(multiply(shares, values.transposed(), zeros(n, size))), attended.some_rows(t, n), 1.f / model.heads);
    });
    output = tensor(horizon, batch.outputs);
    in_chunks(horizon, [=](int t, int n) {
      Tensor x = dropout(linear(model.joining, attended.some_rows(t, n)));
      x = residual(model.feed_forward, gate_norm(model.after_attention, dropout(x), enriched.some_rows(t, n)));
      x = gate_norm(model.before_output, x, gated.some_rows(t, n));
      for (int target = 0, column = 0; target < model.targets; column += targets[target++].outputs)
        linear(targets[target], x, output.some_rows(t, n).some_columns(column, targets[target].outputs));
    });
    write(output.x, batch.output, long(horizon) * batch.outputs, batch.outputs);
    batch.attention = nullptr;
  }

  void backward(const float* d_output) {
    EACH(lane, least(LANES, batch.windows - first)) EACH_CELL(output)
      output.dx(t, c)[lane] = d_output[(window(lane) * output.rows() + t) * output.columns() + c];
    Tape::backward();
  }

 private:
  const Model& model;
  Batch batch;
  int first;
  const Lstm* lstms;
  const Head* heads;
  const Linear* targets;
  const Input* inputs;
  Ints past_lengths, future_lengths;
  Tensor output;

  // Spare lanes repeat the last window, and get no gradient.
  long window(int lane) const { return least(first + lane, batch.windows - 1); }

  void write(Matrix<Vec> x, float* to, long window_stride, long row_stride) const {
    EACH(t, x.rows) EACH(lane, least(LANES, batch.windows - first)) EACH(c, x.columns)
      to[window(lane) * window_stride + t * row_stride + c] = x(t, c)[lane];
  }

  Tensor gate_norm(const Gate& layer, Tensor x, Tensor skip) {
    return norm(layer.norm, gate(linear(layer.layer, x), skip));
  }

  Tensor resample_norm(const Resample& layer, Tensor x) {
    return layer.mask < 0 ? x : norm(layer.norm, resample(layer.mask, layer.width, x));
  }

  Tensor residual(const Residual& layer, Tensor x, Tensor context = {}) {
    Tensor skip = resample_norm(layer.skip, x), hidden = linear(layer.first, x);
    if (context.rows()) add(linear(layer.context, context), hidden);
    return gate_norm(layer.gate, dropout(linear(layer.second, elu(hidden))), skip);
  }

  static int width_of(const Input& input) { return input.columns ? input.layer.inputs : input.layer.outputs; }

  Tensor embed(const Input& input, const Period& period, int step, Tensor y) {
    if (!input.columns) {
      Tensor x{matrix(y.rows(), 1), {}};
      EACH(lane, LANES) EACH(t, y.rows())
        x.x(t, 0)[lane] = period.reals[(window(lane) * period.steps + step + t) * batch.reals + input.column];
      return linear(input.layer, x, y);
    }
    Variable<float> table = matrix_of(input.layer);
    auto for_each_code = [=](auto use) {
      EACH(t, y.rows()) EACH(lane, LANES) EACH(i, input.columns)
        use(t, lane, period.codes[(window(lane) * period.steps + step + t) * batch.codes + input.column + i]);
    };
    EACH_CELL(y) y.x(t, c) = ZERO;
    for_each_code([&](int t, int lane, long long code) {
      if (code < 0 || code >= table.rows()) throw code;
      EACH(c, y.columns()) y.x(t, c)[lane] += table.x(code, c);
    });
    on_backward([=] {
      for_each_code([&](int t, int lane, long long code) {
        if (code || !input.is_padded) EACH(c, y.columns()) table.dx(code, c) += y.dx(t, c)[lane];
      });
    });
    return y;
  }

  Tensor select(const Selection& layer, const Period& period, int steps, Tensor context) {
    const Input* own = inputs + layer.first_input;
    Tensor y = zeros(steps, model.width), shares = zeros(steps, layer.inputs);
    if (layer.inputs > 1) in_chunks(steps, [=](int t, int n) {
      Tensor all = tensor(n, layer.network.first.inputs);
      for (int i = 0, column = 0; i < layer.inputs; column += width_of(own[i++]))
        embed(own[i], period, t, all.some_columns(column, width_of(own[i])));
      add(residual(layer.network, all, context), shares.some_rows(t, n));
    });
    softmax(shares, 1, 0, [](int, int) { return Ints{}; });
    write(shares.x, period.shares, long(steps) * layer.inputs, layer.inputs);
    EACH(i, layer.inputs) in_chunks(steps, [=](int t, int n) {
      Tensor x = embed(own[i], period, t, tensor(n, width_of(own[i])));
      x = own[i].columns ? resample_norm(own[i].network.skip, x) : residual(own[i].network, x);
      add_share(x, shares.some_rows(t, n).some_columns(i, 1), y.some_rows(t, n));
    });
    return y;
  }

  // One head's attention of the horizon's steps from `step` on.
  Tensor attention(int head, int step, Tensor x, Tensor keys) {
    int context = batch.past.steps;
    auto hidden = [=](int t, int key) {
      if (key < context) return key >= past_lengths;
      return key - context >= (model.is_causal ? Ints{} + step + t : future_lengths);
    };
    Tensor scores = multiply(linear(heads[head].query, x), keys, zeros(x.rows(), keys.rows()));
    softmax(scores, 1 / __builtin_sqrtf(keys.columns()), batch.mask_bias, hidden);
    if (long row = long(model.heads) * keys.rows(); batch.attention)
      write(scores.x, batch.attention + step * row + head * keys.rows(), batch.future.steps * row, row);
    return scores;
  }
};

enum Status { DONE, UNKNOWN_CODE, OUT_OF_MEMORY };

template <class Work>
Status guarded(Work work) {
  Status status = DONE;
#ifdef __SSE__
  // Numbers near zero would take a hundred times as long.
  unsigned mode = __builtin_ia32_stmxcsr();
  __builtin_ia32_ldmxcsr(mode | 0x8040);
#endif
  try { work(); } catch (long long) { status = UNKNOWN_CODE; } catch (std::bad_alloc&) { status = OUT_OF_MEMORY; }
#ifdef __SSE__
  __builtin_ia32_ldmxcsr(mode);
#endif
  return status;
}

extern "C" {
int lanes() { return LANES; }

// With `gradients`, the pass is left in `kept`, for one call of `backward`, and must be released.
int forward(const Model* model, float* weights, float* gradients, const Batch* batch, int first, Pass** kept) {
  return guarded([&] {
    auto pass = std::make_unique<Pass>(model, weights, gradients, batch, first);
    pass->forward();
    if (gradients) *kept = pass.release();
  });
}

int backward(Pass* pass, const float* d_output) { return guarded([&] { pass->backward(d_output); }); }

void release(Pass* pass) { delete pass; }
}
