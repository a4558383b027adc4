// The micro-kernel behind matmul and every pass of a convolution.
#include "simd/vector.h"

namespace sporo::simd::SPORO_ISA {
namespace {

constexpr int kPanelWidth = SPORO_TILE_VECTORS * kLanes;

// A tile that is one vector wide needs more rows to hide the latency of a multiply-add.
constexpr int kTileRows = 6, kNarrowTileRows = 8;

// Where each row of a tile starts. With an odd number of rows, the last one is simply done twice.
template <int kRows, class T>
SPORO_INLINE void locate_rows(T* base, const int64_t* table, int64_t stride, int64_t first, int64_t last, T** rows) {
  if (table) {
    SPORO_UNROLL
    for (int i = 0; i < kRows; ++i) rows[i] = base + table[i < kRows - 1 ? first + i : last];
  } else {
    SPORO_UNROLL
    for (int i = 0; i < kRows; ++i) rows[i] = base + (i < kRows - 1 ? first + i : last) * stride;
  }
}

#define SPORO_FOR_TILE(i, j) \
  SPORO_UNROLL for (int i = 0; i < kRows; ++i) SPORO_UNROLL for (int j = 0; j < kVectors; ++j)

// Adds to the sums what the product asks for, and stores them. The last vector of a row has `lanes` columns.
template <int kRows, int kVectors, bool kWhole>
SPORO_INLINE void finish_tile(const Product& product, int64_t column, int lanes, Floats (&sums)[kRows][kVectors],
                              float* const* c) {
  const auto read = [lanes](const float* row, int j) __attribute__((always_inline)) {
    return kWhole || j < kVectors - 1 ? load(row + j * kLanes) : load_first(row + j * kLanes, lanes);
  };
  if (product.accumulate) SPORO_FOR_TILE(i, j) sums[i][j] += read(c[i], j);
  if (product.bias) {
    Floats bias[kVectors];
    SPORO_UNROLL
    for (int j = 0; j < kVectors; ++j) bias[j] = read(product.bias + column, j);
    SPORO_FOR_TILE(i, j) sums[i][j] += bias[j];
  }
  if (product.relu) SPORO_FOR_TILE(i, j) sums[i][j] = relu(sums[i][j]);
  Floats ends[kRows];
  SPORO_FOR_TILE(i, j) {
    if (kWhole || j < kVectors - 1) {
      store(c[i] + j * kLanes, sums[i][j]);
    } else {
      ends[i] = sums[i][j];
    }
  }
  if (!kWhole) store_first<kRows>(c, (kVectors - 1) * kLanes, ends, lanes);
}

// Computes one tile in registers.
template <int kRows, int kVectors>
void tile(const Product& product, int64_t row, int64_t column) {
  const int64_t last_row = min(row + kRows, product.rows) - 1;
  const float* a[kRows];
  float* c[kRows];
  locate_rows<kRows>(product.c + column, product.c_rows, product.c_row_stride, row, last_row, c);
  SPORO_UNROLL
  for (int i = 0; i < kRows; ++i) __builtin_prefetch(c[i] + kVectors * kLanes - 1, 1);
  locate_rows<kRows>(product.a, product.a_rows, product.a_row_stride, row, last_row, a);

  Floats sums[kRows][kVectors];
  SPORO_FOR_TILE(i, j) sums[i][j] = Floats{};
  const float* panel = product.b + static_cast<uint64_t>(column) / kPanelWidth * product.b_panel_stride;
  const int64_t a_step = product.a_step, b_step = product.b_row_stride;
  for (const Segment *segment = product.segments, *end = segment + product.segment_count; segment != end; ++segment) {
    const float* b = panel + segment->b_row * b_step;
    int64_t offset = segment->a_offset, left = product.length;
    do {
      asm("" : "+r"(offset));  // one index for all rows; the compiler would rather advance a pointer for each
      Floats b_row[kVectors];
      SPORO_UNROLL
      for (int j = 0; j < kVectors; ++j) b_row[j] = load(b + j * kLanes);
      SPORO_FOR_TILE(i, j) sums[i][j] += b_row[j] * splat(a[i][offset]);
      offset += a_step, b += b_step;
    } while (--left);
  }

  const int64_t lanes = product.columns - column - (kVectors - 1) * kLanes;
  if (lanes >= kLanes) return finish_tile<kRows, kVectors, true>(product, column, kLanes, sums, c);
  finish_tile<kRows, kVectors, false>(product, column, lanes, sums, c);
}

using Tile = void (*)(const Product&, int64_t, int64_t);

// Heights are even, so at most one row is wasted.
template <int kVectors = SPORO_TILE_VECTORS>
SPORO_INLINE Tile choose_tile(int64_t rows, int64_t columns) {
  if constexpr (kVectors > 1) {
    if (columns <= (kVectors - 1) * kLanes) return choose_tile<kVectors - 1>(rows, columns);
  } else if (rows > 6) {
    return rows > 8 ? tile<10, 1> : tile<8, 1>;
  }
  return rows > 4 ? tile<6, kVectors> : rows > 2 ? tile<4, kVectors> : tile<2, kVectors>;
}

// A strip of A stays in the first-level cache while the panels of B stream past it.
void multiply(const Product& product) {
  const bool narrow = product.columns <= kLanes;
  const int64_t height = narrow ? kNarrowTileRows : kTileRows, tallest = narrow ? height + 2 : height;
  for (int64_t row = 0, rows; row < product.rows; row += rows) {
    rows = product.rows - row <= tallest ? product.rows - row : height;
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
