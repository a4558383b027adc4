// Reductions, as loops that the compiler vectorises without reordering anything.
#include "simd/vector.h"

namespace sporo::simd::SPORO_ISA {
namespace {

template <Reduction kKind, class T>
SPORO_INLINE T combine(T a, T b) {
  if constexpr (kKind == Reduction::sum) return a + b;
  if constexpr (kKind == Reduction::prod) return a * b;
  if constexpr (kKind == Reduction::max) return maximum(a, b);
  if constexpr (kKind == Reduction::min) return minimum(a, b);
}

template <Reduction kKind, class T, class Total>
__attribute__((noinline)) void accumulate(Total* __restrict totals, const T* in, int64_t rows, int64_t stride,
                                          int64_t width) {
  for (; rows >= 4; rows -= 4, in += 4 * stride) {
    for (int64_t j = 0; j < width; ++j) {
      const Total first = combine<kKind, Total>(in[j], in[j + stride]);
      const Total second = combine<kKind, Total>(in[j + 2 * stride], in[j + 3 * stride]);
      totals[j] = combine<kKind>(totals[j], combine<kKind>(first, second));
    }
  }
  for (; rows > 0; --rows, in += stride) {
    for (int64_t j = 0; j < width; ++j) totals[j] = combine<kKind, Total>(totals[j], in[j]);
  }
}

template <Reduction kKind, class T, class Total>
void reduce(const Columns& job) {
  // Narrow rows that touch are read `fold` at a time, as one wide row. Its totals are halved until one row remains.
  int64_t fold = 1;
  while (job.row_stride == job.columns && job.columns * fold < 64 && fold * 8 <= job.size) fold *= 2;
  const int64_t width = job.columns * fold, rows = job.size / fold;
  for (int64_t repeat = 0; repeat < job.repeats; ++repeat) {
    const T* in = static_cast<const T*>(job.in) + repeat * job.repeat_stride;
    T* out = static_cast<T*>(job.out) + repeat * job.columns;
    if (job.columns == 1 && job.size < 32) {
      Total total = in[0];
      for (int64_t i = 1; i < job.size; ++i) total = combine<kKind, Total>(total, in[i * job.row_stride]);
      *out = static_cast<T>(total);
      continue;
    }
    alignas(64) Total totals[kMaxReducedColumns];
    for (int64_t j = 0; j < width; ++j) totals[j] = in[j];
    accumulate<kKind>(totals, in + fold * job.row_stride, rows - 1, fold * job.row_stride, width);
    if (job.size % fold) accumulate<kKind>(totals, in + rows * width, 1, 0, job.size % fold * job.columns);
    for (int64_t half = width / 2; half >= job.columns; half /= 2) accumulate<kKind>(totals, totals + half, 1, 0, half);
    for (int64_t j = 0; j < job.columns; ++j) out[j] = static_cast<T>(totals[j]);
  }
}

// Sums and products are kept in double, or wrap as unsigned integers.
template <Reduction kKind>
Reducer arithmetic_reducer(DType type) {
  if (type == DType::float32) return reduce<kKind, float, double>;
  if (type == DType::float64) return reduce<kKind, double, double>;
  return type == DType::int64 ? reduce<kKind, uint64_t, uint64_t> : nullptr;
}

template <Reduction kKind>
Reducer extreme_reducer(DType type) {
  if (type == DType::float32) return reduce<kKind, float, float>;
  if (type == DType::float64) return reduce<kKind, double, double>;
  if (type == DType::int64) return reduce<kKind, int64_t, int64_t>;
  return type == DType::boolean ? reduce<kKind, uint8_t, uint8_t> : nullptr;
}

Reducer reducer(Reduction kind, DType type) {
  if (kind == Reduction::sum) return arithmetic_reducer<Reduction::sum>(type);
  if (kind == Reduction::prod) return arithmetic_reducer<Reduction::prod>(type);
  return kind == Reduction::max ? extreme_reducer<Reduction::max>(type) : extreme_reducer<Reduction::min>(type);
}

}  // namespace

void add_reductions(Routines& routines) { routines.reducer = reducer; }

}  // namespace sporo::simd::SPORO_ISA
