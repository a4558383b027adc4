// Convolutions in which each channel is a group of its own.
#include "simd/epilogue.h"

namespace sporo::simd::SPORO_ISA {
namespace {

constexpr int kPixels = 4;

template <DType kType, int kVectors, bool kWhole>
SPORO_INLINE void correlate_tile(const Product& product, const Item<kType>* const* a, const int64_t* c,
                                 int64_t column) {
  constexpr int kRows = kPixels;
  const int lanes = kWhole ? kLanes : product.columns - column;
  Floats sums[kRows][kVectors];
  SPORO_FOR_TILE(i, j) sums[i][j] = Floats{};
  for (const Segment *tap = product.segments, *end = tap + product.segment_count; tap != end; ++tap) {
    const float* weights = product.b + tap->b_row * product.b_row_stride + column;
    const int64_t offset = tap->a_offset + column;
    SPORO_FOR_TILE(i, j)
    sums[i][j] += load(weights + j * kLanes) * load_column<kVectors, kWhole, kType>(a[i] + offset, j, lanes);
  }
  if constexpr (kType == DType::float32)
    return finish_tile<kWhole>(product.epilogue, sums, product.c, c, column, lanes);
  finish_tile_as<kType, kWhole>(product.epilogue, sums, product.c, c, column, lanes);
}

// Halves give halves of the same type.
template <DType kType>
void correlate_as(const Product& given) {
  const Product product = given;
  for (int64_t row = 0; row < product.rows; row += kPixels) {
    const Item<kType>* a[kPixels];
    int64_t c[kPixels], column = 0;
    SPORO_UNROLL
    for (int i = 0; i < kPixels; ++i) {
      const int64_t pixel = min(row + i, product.rows - 1);
      a[i] = reinterpret_cast<const Item<kType>*>(product.a) + product.a_rows[pixel], c[i] = product.c_rows[pixel];
    }
    for (; column + 2 * kLanes <= product.columns; column += 2 * kLanes)
      correlate_tile<kType, 2, true>(product, a, c, column);
    for (; column + kLanes <= product.columns; column += kLanes) correlate_tile<kType, 1, true>(product, a, c, column);
    if (column < product.columns) correlate_tile<kType, 1, false>(product, a, c, column);
  }
}

void correlate_channels(const Product& product, DType type) {
  with_type(type, [&](auto stored) { correlate_as<stored.kType>(product); });
}

// The rows of this tile are taps.
template <DType kType, int kRows, int kVectors, bool kWhole>
SPORO_INLINE void add_taps(const TapSums& job, const Segment* taps, int64_t begin, int64_t end, int64_t column) {
  const int lanes = kWhole ? kLanes : job.channels - column;
  const Item<kType>* images[kRows];
  SPORO_UNROLL
  for (int i = 0; i < kRows; ++i) images[i] = static_cast<const Item<kType>*>(job.image) + taps[i].a_offset + column;
  Floats sums[kRows][kVectors];
  SPORO_FOR_TILE(i, j) sums[i][j] = Floats{};
  for (int64_t pixel = begin; pixel < end; ++pixel) {
    const auto* grad = static_cast<const Item<kType>*>(job.grad) + job.grad_rows[pixel] + column;
    const int64_t offset = job.image_rows[pixel];
    SPORO_FOR_TILE(i, j) {
      sums[i][j] += load_column<kVectors, kWhole, kType>(grad, j, lanes) *
                    load_column<kVectors, kWhole, kType>(images[i] + offset, j, lanes);
    }
  }
  SPORO_FOR_TILE(i, j) {
    float* total = job.sums + taps[i].b_row * job.sum_stride + column + j * kLanes;
    store(total, load(total) + sums[i][j]);
  }
}

template <DType kType, int kTaps>
void add_taps_of_each_channel(const TapSums& given, const Segment* taps, int64_t begin, int64_t end) {
  const TapSums job = given;
  int64_t column = 0;
  for (; column + 2 * kLanes <= job.channels; column += 2 * kLanes)
    add_taps<kType, kTaps, 2, true>(job, taps, begin, end, column);
  for (; column < job.channels; column += kLanes) {
    column + kLanes <= job.channels ? add_taps<kType, kTaps, 1, true>(job, taps, begin, end, column)
                                    : add_taps<kType, kTaps, 1, false>(job, taps, begin, end, column);
  }
}

template <DType kType>
void sum_taps_as(const TapSums& job) {
  constexpr int64_t kStretch = 16;  // pixels, which stay in the cache from one set of taps to the next
  for (int64_t begin = 0; begin < job.pixels; begin += kStretch) {
    const int64_t end = min(job.pixels, begin + kStretch);
    for (int64_t tap = 0, count; tap < job.tap_count; tap += count) {
      const int64_t left = job.tap_count - tap;
      count = left >= 4 && left != 6 ? min<int64_t>(left, 5) : min<int64_t>(left, 3);
      constexpr decltype(&add_taps_of_each_channel<kType, 1>) kByCount[] = {
          add_taps_of_each_channel<kType, 1>, add_taps_of_each_channel<kType, 2>, add_taps_of_each_channel<kType, 3>,
          add_taps_of_each_channel<kType, 4>, add_taps_of_each_channel<kType, 5>};
      kByCount[count - 1](job, job.taps + tap, begin, end);
    }
  }
}

void sum_taps(const TapSums& job) {
  with_type(job.type, [&](auto stored) { sum_taps_as<stored.kType>(job); });
}

}  // namespace

void add_depthwise(Routines& routines) {
  routines.correlate_channels = correlate_channels;
  routines.sum_taps = sum_taps;
}

}  // namespace sporo::simd::SPORO_ISA
