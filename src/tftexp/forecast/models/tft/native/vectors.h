// Arithmetic on several windows at once. A Vec holds one number of each window, in the lanes of a SIMD register.
#pragma once
#include <type_traits>
#include <utility>

#if defined(__AVX512F__)
constexpr int LANES = 16;
#elif defined(__AVX2__)
constexpr int LANES = 8;
#else
constexpr int LANES = 4;
#endif

using Vec = float __attribute__((vector_size(4 * LANES)));
using Ints = int __attribute__((vector_size(4 * LANES)));
using Bits = unsigned __attribute__((vector_size(4 * LANES)));
constexpr Vec ZERO{};

#define EACH(index, count) for (int index = 0; index < (count); ++index)

inline int least(int a, int b) { return a < b ? a : b; }

// 2^n times a Taylor series of the remainder. It keeps NaN, and is exactly 0 far below zero.
inline Vec exponential(Vec x) {
  const float rounder = 0x1.8p23f;
  x = x > 88.f ? ZERO + 88.f : x;
  Vec shifted = x * 1.44269504f + rounder, n = shifted - rounder;
  Vec r = x - n * 0.693359375f + n * 2.12194440e-4f;
  Vec series = 1 + r * (1 + r * (0.5f + r * (1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720))))));
  return x < -87.f ? ZERO : series * (Vec)(((Bits)shifted + 127) << 23);
}

inline Vec sigmoid(Vec x) { return 1 / (1 + exponential(-x)); }

inline Vec hyperbolic_tangent(Vec x) { return 2 * sigmoid(2 * x) - 1; }

inline Vec inverse_root(Vec x) {
  EACH(lane, LANES) x[lane] = __builtin_sqrtf(x[lane]);
  return 1 / x;
}

inline Bits scrambled(Bits x) {
  x = (x ^ x >> 16) * 0x7feb352dU;
  return (x ^ x >> 15) * 0x846ca68bU;
}

template <int... I>
inline Vec pair_sums(Vec a, Vec b, std::integer_sequence<int, I...>) {
  return Vec{(2 * I < LANES ? a : b)[2 * I % LANES]...} + Vec{(2 * I < LANES ? a : b)[2 * I % LANES + 1]...};
}

// Lane i of the result is the sum of all lanes of `values[i]`.
template <int COUNT, int SPAN = LANES>
inline Vec lane_sums(const Vec* values) {
  if constexpr (COUNT <= 0) return ZERO;
  else if constexpr (SPAN == 1) return *values;
  else {
    constexpr int HALF = SPAN / 2;
    Vec first = lane_sums<COUNT, HALF>(values), second = lane_sums<COUNT - HALF, HALF>(values + HALF);
    return pair_sums(first, second, std::make_integer_sequence<int, LANES>());
  }
}

// totals[i] += the sum over lanes and rows of term(row, i)
template <class Term>
inline void add_totals(float* totals, int count, int rows, Term term) {
  for (int first = 0; first < count; first += 4) {
    Vec sums[4] = {};
    EACH(row, rows) EACH(i, 4) sums[i] += term(row, least(first + i, count - 1));
    Vec found = lane_sums<4>(sums);
    EACH(i, least(4, count - first)) totals[first + i] += found[i];
  }
}

// A view. Its elements are float for weights, which all windows share, and otherwise Vec.
template <class T>
struct Matrix {
  T* start;
  int rows, columns;
  long row_stride, column_stride;

  T& operator()(int row, int column) const { return start[row * row_stride + column * column_stride]; }
  Matrix transposed() const { return {start, columns, rows, column_stride, row_stride}; }
  Matrix some_rows(int first, int count) const {
    return {start ? start + first * row_stride : nullptr, count, columns, row_stride, column_stride};
  }
};

// As much of a product as the registers hold.
template <int ROWS, int COLUMNS, class Out, class In>
[[gnu::always_inline]] inline void add_tile(Matrix<Out> out, Matrix<Vec> a, Matrix<In> b, int row, int column) {
  Vec sums[ROWS * COLUMNS] = {};
  EACH(k, a.columns) EACH(i, ROWS) EACH(j, COLUMNS) sums[i * COLUMNS + j] += a(row + i, k) * b(column + j, k);
  if constexpr (std::is_same_v<Out, Vec>) {
    EACH(i, ROWS) EACH(j, COLUMNS) out(row + i, column + j) += sums[i * COLUMNS + j];
  } else {
    Vec totals = lane_sums<ROWS * COLUMNS>(sums);
    EACH(i, ROWS) EACH(j, COLUMNS) (&out(row + i, column))[j] += totals[i * COLUMNS + j];
  }
}

// out += a times the transpose of b. A float result is a weight's gradient, which sums over the windows.
template <class Out, class In>
[[gnu::noinline]] void add_product(Matrix<Out> out, Matrix<Vec> a, Matrix<In> b) {
  constexpr int WIDE = LANES == 16 ? 4 : LANES == 8 || std::is_same_v<Out, Vec> ? 2 : 1, LONE = LANES < 8 ? 4 : 8;
  int row = 0, column;
  for (; row + 4 <= out.rows; row += 4) {
    for (column = 0; column + WIDE <= out.columns; column += WIDE) add_tile<4, WIDE>(out, a, b, row, column);
    for (; column < out.columns; ++column) add_tile<4, 1>(out, a, b, row, column);
  }
  for (; row < out.rows; ++row) {
    for (column = 0; column + LONE <= out.columns; column += LONE) add_tile<1, LONE>(out, a, b, row, column);
    for (; column < out.columns; ++column) add_tile<1, 1>(out, a, b, row, column);
  }
}
