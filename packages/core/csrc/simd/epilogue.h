// Finishing a tile of sums while it is in registers.
#pragma once

#include "simd/vector.h"

#define SPORO_FOR_TILE(i, j) \
  SPORO_UNROLL for (int i = 0; i < kRows; ++i) SPORO_UNROLL for (int j = 0; j < kVectors; ++j)

namespace sporo::simd::SPORO_ISA {

// Vector j of a tile's row. Unless the tile is whole, its last vector has only `lanes` columns.
template <int kVectors, bool kWhole>
SPORO_INLINE Floats load_column(const float* row, int j, int lanes) {
  return kWhole || j < kVectors - 1 ? load(row + j * kLanes) : load_first(row + j * kLanes, lanes);
}

// Applies the epilogue and stores the tile, whose rows start at out + offsets[i] + column. Rows are stored from the
// last to the first, so a surplus row may repeat an earlier one's offset.
template <bool kWhole, int kRows, int kVectors>
SPORO_INLINE void finish_tile(const Epilogue& epilogue, Floats (&sums)[kRows][kVectors], float* out,
                              const int64_t* offsets, int64_t column, int lanes) {
  const auto read = [=](const float* row, int j) __attribute__((always_inline)) {
    return load_column<kVectors, kWhole>(row + column, j, lanes);
  };
  if (epilogue.bias) SPORO_FOR_TILE(i, j) sums[i][j] += read(epilogue.bias, j);
  if (epilogue.scale) SPORO_FOR_TILE(i, j) sums[i][j] = (sums[i][j] - read(epilogue.mean, j)) * read(epilogue.scale, j);
  // A branch of its own keeps this from becoming a multiply-add, which would round unlike the batch norm kernel.
  if (epilogue.shift) SPORO_FOR_TILE(i, j) sums[i][j] += read(epilogue.shift, j);
  if (epilogue.residual) SPORO_FOR_TILE(i, j) sums[i][j] += read(epilogue.residual + offsets[i], j);
  if (epilogue.activation != Activation::none) {
    SPORO_FOR_TILE(i, j) sums[i][j] = relu(sums[i][j]);
    if (epilogue.activation == Activation::relu6) SPORO_FOR_TILE(i, j) sums[i][j] = at_most_six(sums[i][j]);
  }
  Floats ends[kRows];
  float* rows[kRows];
  SPORO_FOR_TILE(i, j) {
    const int row = kRows - 1 - i;
    rows[i] = out + offsets[row] + column;
    if (kWhole || j < kVectors - 1) {
      store(rows[i] + j * kLanes, sums[row][j]);
    } else {
      ends[i] = sums[row][j];
    }
  }
  if (!kWhole) store_first<kRows>(rows, (kVectors - 1) * kLanes, ends, lanes);
}

// The height of the next tile. Tiles of five rows are as fast as those of six, and lower ones are not.
SPORO_INLINE int64_t next_height(int64_t rows) {
  if (rows <= 6) return rows;
  if (rows < 10 || rows == 13 || rows == 14) return (rows + 1) / (rows < 10 ? 2 : 3);
  return rows > 25 || rows % 6 == 0 ? 6 : 5;
}

}  // namespace sporo::simd::SPORO_ISA
