// Products of a few rows with a matrix of halves, which stay narrow until they are in a register.
#include "simd/halves.h"

namespace sporo::simd::SPORO_ISA {
namespace {

constexpr int kLines = 4;                          // of halves, or their items, that are read at once
constexpr int kMostRows = SPORO_TILE_VECTORS;      // whose sums stay in registers
constexpr int64_t kLineItems = 32, kAhead = 2048;  // halves in a line of the cache, and that are fetched early

template <DType kType>
SPORO_INLINE Floats whole_halves(const uint16_t* in) {
  return load_as<kType>(in);
}

template <DType kType, int kRows>
void dot_tile(const FewRows& job, int64_t row, int64_t line) {
  const uint16_t* in[kLines];
  for (int i = 0; i < kLines; ++i) in[i] = job.halves + min(line + i, job.lines - 1) * job.stride;
  const float* floats = job.floats + row * job.depth;
  const int64_t depth = job.depth, ahead = (kAhead / (kLines * depth) + 1) * kLines * job.stride;
  Floats sums[kRows][kLines] = {};
  const auto add = [&](int64_t k, auto read_halves, auto read_floats) {
    SPORO_UNROLL
    for (int i = 0; i < kLines; ++i) {
      const Floats weights = read_halves(in[i] + k);
      SPORO_UNROLL
      for (int r = 0; r < kRows; ++r) sums[r][i] += weights * read_floats(floats + r * depth + k);
    }
  };
  const auto add_whole = [&](int64_t k) { add(k, whole_halves<kType>, load<float>); };
  int64_t k = 0;
  for (; k + kLineItems <= depth; k += kLineItems) {
    SPORO_UNROLL
    for (int i = 0; i < kLines; ++i) __builtin_prefetch(in[i] + k + ahead);
    SPORO_UNROLL
    for (int j = 0; j < kLineItems; j += kLanes) add_whole(k + j);
  }
  for (; k + kLanes <= depth; k += kLanes) add_whole(k);
  if (const int left = depth - k) {
    add(
        k, [&](const uint16_t* at) { return load_as<kType>(at, left); },
        [&](const float* at) { return load_first(at, left); });
  }
  SPORO_UNROLL
  for (int r = 0; r < kRows; ++r) {
    SPORO_UNROLL
    for (int i = 0; i < kLines; ++i)
      job.out[(row + r) * job.lines + min(line + i, job.lines - 1)] = sum_lanes(sums[r][i]);
  }
}

template <DType kType>
void along_lines(const FewRows& job) {
  for (int64_t line = 0; line < job.lines; line += kLines) {
    int64_t row = 0;
    for (; row + kMostRows <= job.rows; row += kMostRows) dot_tile<kType, kMostRows>(job, row, line);
    for (; row + 2 <= job.rows; row += 2) dot_tile<kType, 2>(job, row, line);
    if (row < job.rows) dot_tile<kType, 1>(job, row, line);
  }
}

// Adds the terms from k to k + kTerms to every sum.
template <DType kType, int kTerms>
SPORO_INLINE void add_terms(const FewRows job, int64_t k) {
  const uint16_t* in = job.halves + k * job.stride;
  const int64_t ahead = (kAhead / (kLines * job.lines) + 1) * kLines * job.stride;
  const auto add = [&](int64_t line, auto read_halves, auto read_sums, auto write_sums) {
    Floats weights[kTerms];
    SPORO_UNROLL
    for (int i = 0; i < kTerms; ++i) {
      __builtin_prefetch(in + i * job.stride + line + ahead);
      weights[i] = read_halves(in + i * job.stride + line);
    }
    for (int64_t row = 0; row < job.rows; ++row) {
      float* out = job.out + row * job.lines + line;
      Floats sum = read_sums(out);
      SPORO_UNROLL
      for (int i = 0; i < kTerms; ++i) sum += weights[i] * job.floats[row * job.depth + k + i];
      write_sums(out, sum);
    }
  };
  int64_t line = 0;
  for (; line + kLanes <= job.lines; line += kLanes) add(line, whole_halves<kType>, load<float>, store<Floats>);
  if (const int left = job.lines - line) {
    add(
        line, [&](const uint16_t* at) { return load_as<kType>(at, left); },
        [&](const float* at) { return load_first(at, left); },
        [&](float* at, Floats sum) { store_first(at, sum, left); });
  }
}

template <DType kType>
void across_lines(const FewRows& job) {
  __builtin_memset(job.out, 0, job.rows * job.lines * sizeof(float));
  int64_t k = 0;
  for (; k + kLines <= job.depth; k += kLines) add_terms<kType, kLines>(job, k);
  for (; k < job.depth; ++k) add_terms<kType, 1>(job, k);
}

}  // namespace

void add_half_products(Routines& routines) {
  routines.float16_rows = {along_lines<DType::float16>, across_lines<DType::float16>};
  routines.bfloat16_rows = {along_lines<DType::bfloat16>, across_lines<DType::bfloat16>};
}

}  // namespace sporo::simd::SPORO_ISA
