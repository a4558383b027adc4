// The micro-kernel behind matmul and every pass of a convolution.
#include "simd/vector.h"

namespace sporo::simd::SPORO_ISA {
namespace {

constexpr int kPanelWidth = SPORO_TILE_VECTORS * kLanes;

// A tile that is one vector wide needs more rows to hide the latency of a multiply-add.
constexpr int kTileRows = 6, kNarrowTileRows = 8;

// Computes one tile in registers. Rows past the end repeat the last one and are not stored.
template <int kRows, int kVectors>
void tile(const Product& product, int64_t row, int64_t column) {
  const int rows = min<int64_t>(kRows, product.rows - row);
  const float* a[kRows];
  Floats sums[kRows][kVectors];
  SPORO_UNROLL
  for (int i = 0; i < kRows; ++i) {
    const int64_t index = row + (i < kRows - 1 ? i : rows - 1);
    a[i] = product.a + (product.a_rows ? product.a_rows[index] : index * product.a_row_stride);
    SPORO_UNROLL
    for (int j = 0; j < kVectors; ++j) sums[i][j] = Floats{};
  }

  const float* panel = product.b + column / kPanelWidth * product.b_panel_stride;
  const int64_t a_step = product.a_step, b_step = product.b_row_stride;
  for (const Segment *segment = product.segments, *end = segment + product.segment_count; segment != end; ++segment) {
    const float* b = panel + segment->b_row * b_step;
    int64_t offset = segment->a_offset;
#pragma GCC unroll 2
    for (int64_t left = product.length; left > 0; --left, offset += a_step, b += b_step) {
      Floats b_row[kVectors];
      SPORO_UNROLL
      for (int j = 0; j < kVectors; ++j) b_row[j] = load(b + j * kLanes);
      SPORO_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const Floats factor = splat(a[i][offset]);
        SPORO_UNROLL
        for (int j = 0; j < kVectors; ++j) sums[i][j] += b_row[j] * factor;
      }
    }
  }

  const int last_lanes = min<int64_t>(kLanes, product.columns - column - (kVectors - 1) * kLanes);
  const auto read = [last_lanes](const float* from, int j) __attribute__((always_inline)) {
    return j < kVectors - 1 || last_lanes == kLanes ? load(from + j * kLanes)
                                                    : load_first(from + j * kLanes, last_lanes);
  };
  const bool accumulate = product.accumulate, rectify = product.relu;
  const float* bias = product.bias;
  const int64_t *c_rows = product.c_rows, c_row_stride = product.c_row_stride;
  float* const corner = product.c + column;
  SPORO_UNROLL
  for (int i = 0; i < kRows; ++i) {
    if (i == kRows - 1 && rows < kRows) break;
    float* c = corner + (c_rows ? c_rows[row + i] : (row + i) * c_row_stride);
    SPORO_UNROLL
    for (int j = 0; j < kVectors; ++j) {
      Floats result = sums[i][j];
      if (accumulate) result += read(c, j);
      if (bias) result += read(bias + column, j);
      if (rectify) result = relu(result);
      store_first(c + j * kLanes, result, j < kVectors - 1 ? kLanes : last_lanes);
    }
  }
}

using Tile = void (*)(const Product&, int64_t, int64_t);

// Heights are even, so at most one row is wasted.
template <int kVectors = SPORO_TILE_VECTORS>
SPORO_INLINE Tile choose_tile(int64_t rows, int64_t columns) {
  if constexpr (kVectors > 1) {
    if (columns <= (kVectors - 1) * kLanes) return choose_tile<kVectors - 1>(rows, columns);
  } else if (rows > 6) {
    return tile<8, 1>;
  }
  return rows > 4 ? tile<6, kVectors> : rows > 2 ? tile<4, kVectors> : tile<2, kVectors>;
}

// A strip of A stays in the first-level cache while the panels of B stream past it.
void multiply(const Product& product) {
  const int64_t height = product.columns <= kLanes ? kNarrowTileRows : kTileRows;
  for (int64_t row = 0; row < product.rows; row += height) {
    const int64_t rows = min(height, product.rows - row);
    for (int64_t column = 0; column < product.columns; column += kPanelWidth) {
      choose_tile(rows, product.columns - column)(product, row, column);
    }
  }
}

void dot_rows(const float* matrix, int64_t row_stride, int64_t rows, const float* vector, int64_t length, float* out) {
  constexpr int kRows = 4;
  constexpr int64_t kStretch = 128 * kLanes;  // keeps each chain of additions short
  for (int64_t row = 0; row < rows; row += kRows) {
    const float* in[kRows];
    double totals[kRows] = {};
    for (int i = 0; i < kRows; ++i) in[i] = matrix + min(row + i, rows - 1) * row_stride;
    for (int64_t k = 0; k < length;) {
      const int64_t end = min(length, k + kStretch);
      Floats sums[kRows] = {};
      for (; k + kLanes <= end; k += kLanes) {
        SPORO_UNROLL
        for (int i = 0; i < kRows; ++i) sums[i] += load(in[i] + k) * load(vector + k);
      }
      SPORO_UNROLL
      for (int i = 0; i < kRows; ++i) {
        if (k < end) sums[i] += load_first(in[i] + k, end - k) * load_first(vector + k, end - k);
        totals[i] += sum_lanes(sums[i]);
      }
      k = end;
    }
    for (int i = 0; i < min<int64_t>(kRows, rows - row); ++i) out[row + i] = totals[i];
  }
}

}  // namespace

void add_products(Routines& routines) {
  routines.multiply = multiply;
  routines.dot_rows = dot_rows;
}

}  // namespace sporo::simd::SPORO_ISA
