// Convolutions in which each channel is a group of its own.
#include "simd/epilogue.h"

namespace sporo::simd::SPORO_ISA {
namespace {

constexpr int kPixels = 4;

template <int kVectors, bool kWhole>
SPORO_INLINE void correlate_tile(const Product& product, const float* const* a, const int64_t* c, int64_t column) {
  constexpr int kRows = kPixels;
  const int lanes = kWhole ? kLanes : product.columns - column;
  Floats sums[kRows][kVectors];
  SPORO_FOR_TILE(i, j) sums[i][j] = Floats{};
  for (const Segment *tap = product.segments, *end = tap + product.segment_count; tap != end; ++tap) {
    const float* weights = product.b + tap->b_row * product.b_row_stride + column;
    const int64_t offset = tap->a_offset + column;
    SPORO_FOR_TILE(i, j)
    sums[i][j] += load(weights + j * kLanes) * load_column<kVectors, kWhole>(a[i] + offset, j, lanes);
  }
  finish_tile<kWhole>(product.epilogue, sums, product.c, c, column, lanes);
}

void correlate_channels(const Product& given) {
  const Product product = given;
  for (int64_t row = 0; row < product.rows; row += kPixels) {
    const float* a[kPixels];
    int64_t c[kPixels], column = 0;
    SPORO_UNROLL
    for (int i = 0; i < kPixels; ++i) {
      const int64_t pixel = min(row + i, product.rows - 1);
      a[i] = product.a + product.a_rows[pixel], c[i] = product.c_rows[pixel];
    }
    for (; column + 2 * kLanes <= product.columns; column += 2 * kLanes) correlate_tile<2, true>(product, a, c, column);
    for (; column + kLanes <= product.columns; column += kLanes) correlate_tile<1, true>(product, a, c, column);
    if (column < product.columns) correlate_tile<1, false>(product, a, c, column);
  }
}

// The rows of this tile are taps.
template <int kRows, int kVectors, bool kWhole>
SPORO_INLINE void add_taps(const TapSums& job, const Segment* taps, int64_t begin, int64_t end, int64_t column) {
  const int lanes = kWhole ? kLanes : job.channels - column;
  const float* images[kRows];
  SPORO_UNROLL
  for (int i = 0; i < kRows; ++i) images[i] = job.image + taps[i].a_offset + column;
  Floats sums[kRows][kVectors];
  SPORO_FOR_TILE(i, j) sums[i][j] = Floats{};
  for (int64_t pixel = begin; pixel < end; ++pixel) {
    const float* grad = job.grad + job.grad_rows[pixel] + column;
    const int64_t offset = job.image_rows[pixel];
    SPORO_FOR_TILE(i, j) {
      sums[i][j] +=
          load_column<kVectors, kWhole>(grad, j, lanes) * load_column<kVectors, kWhole>(images[i] + offset, j, lanes);
    }
  }
  SPORO_FOR_TILE(i, j) {
    float* total = job.sums + taps[i].b_row * job.sum_stride + column + j * kLanes;
    store(total, load(total) + sums[i][j]);
  }
}

template <int kTaps>
void add_taps_of_each_channel(const TapSums& given, const Segment* taps, int64_t begin, int64_t end) {
  const TapSums job = given;
  int64_t column = 0;
  for (; column + 2 * kLanes <= job.channels; column += 2 * kLanes)
    add_taps<kTaps, 2, true>(job, taps, begin, end, column);
  for (; column < job.channels; column += kLanes) {
    column + kLanes <= job.channels ? add_taps<kTaps, 1, true>(job, taps, begin, end, column)
                                    : add_taps<kTaps, 1, false>(job, taps, begin, end, column);
  }
}

void sum_taps(const TapSums& job) {
  constexpr int64_t kStretch = 16;  // pixels, which stay in the cache from one set of taps to the next
  for (int64_t begin = 0; begin < job.pixels; begin += kStretch) {
    const int64_t end = min(job.pixels, begin + kStretch);
    for (int64_t tap = 0, count; tap < job.tap_count; tap += count) {
      const int64_t left = job.tap_count - tap;
      count = left >= 4 && left != 6 ? min<int64_t>(left, 5) : min<int64_t>(left, 3);
      constexpr decltype(&add_taps_of_each_channel<1>) kByCount[] = {
          add_taps_of_each_channel<1>, add_taps_of_each_channel<2>, add_taps_of_each_channel<3>,
          add_taps_of_each_channel<4>, add_taps_of_each_channel<5>};
      kByCount[count - 1](job, job.taps + tap, begin, end);
    }
  }
}

}  // namespace

void add_depthwise(Routines& routines) {
  routines.correlate_channels = correlate_channels;
  routines.sum_taps = sum_taps;
}

}  // namespace sporo::simd::SPORO_ISA
