// Finishing a tile of sums while it is in registers.
#pragma once

#include "simd/halves.h"

#define SPORO_FOR_TILE(i, j) \
  SPORO_UNROLL for (int i = 0; i < kRows; ++i) SPORO_UNROLL for (int j = 0; j < kVectors; ++j)

namespace sporo::simd::SPORO_ISA {

void finish(const Epilogue& epilogue, const Unfinished& job);

// Vector j of a tile's row. Unless the tile is whole, its last vector has only `lanes` columns.
template <int kVectors, bool kWhole, DType kType = DType::float32>
SPORO_INLINE Floats load_column(const Item<kType>* row, int j, int lanes) {
  return kWhole || j < kVectors - 1 ? load_as<kType>(row + j * kLanes) : load_as<kType>(row + j * kLanes, lanes);
}

// Applies the epilogue and stores the tile, whose rows start at out + offsets[i] + column. Rows are stored from the
// last to the first, so a surplus row may repeat an earlier one's offset.
template <DType kType, bool kWhole, int kRows, int kVectors>
SPORO_INLINE void finish_tile_as(const Epilogue& epilogue, Floats (&sums)[kRows][kVectors], void* out,
                                 const int64_t* offsets, int64_t column, int lanes) {
  const auto read = [=](const float* row, int j) __attribute__((always_inline)) {
    return load_column<kVectors, kWhole>(row + column, j, lanes);
  };
  if (epilogue.bias) SPORO_FOR_TILE(i, j) sums[i][j] += read(epilogue.bias, j);
  if (epilogue.scale) {
    SPORO_FOR_TILE(i, j) sums[i][j] = (rounded<kType>(sums[i][j]) - read(epilogue.mean, j)) * read(epilogue.scale, j);
  }
  // A branch of its own keeps this from becoming a multiply-add, which would round unlike the batch norm kernel.
  if (epilogue.shift) SPORO_FOR_TILE(i, j) sums[i][j] += read(epilogue.shift, j);
  if (const auto* residual = static_cast<const Item<kType>*>(epilogue.residual)) {
    SPORO_FOR_TILE(i, j) {
      const Floats other = load_column<kVectors, kWhole, kType>(residual + offsets[i] + column, j, lanes);
      sums[i][j] = rounded<kType>(sums[i][j]) + other;
    }
  }
  if (epilogue.activation != Activation::none) {
    SPORO_FOR_TILE(i, j) sums[i][j] = relu(sums[i][j]);
    if (epilogue.activation == Activation::relu6) SPORO_FOR_TILE(i, j) sums[i][j] = at_most_six(sums[i][j]);
  }
  Floats ends[kRows];
  Item<kType>* rows[kRows];
  SPORO_FOR_TILE(i, j) {
    const int row = kRows - 1 - i;
    rows[i] = static_cast<Item<kType>*>(out) + offsets[row] + column;
    if (kWhole || j < kVectors - 1) {
      store_as<kType>(rows[i] + j * kLanes, sums[row][j]);
    } else {
      ends[i] = sums[row][j];
    }
  }
  if constexpr (!kWhole && kType == DType::float32) {
    store_first<kRows>(rows, (kVectors - 1) * kLanes, ends, lanes);
  } else if constexpr (!kWhole) {
    for (int i = 0; i < kRows; ++i) store_as<kType>(rows[i] + (kVectors - 1) * kLanes, ends[i], lanes);
  }
}

// The same for the epilogue's own type. Halves leave the registers first, which saves two more copies of every tile.
template <bool kWhole, int kRows, int kVectors>
SPORO_INLINE void finish_tile(const Epilogue& epilogue, Floats (&sums)[kRows][kVectors], void* out,
                              const int64_t* offsets, int64_t column, int lanes) {
  if (epilogue.type == DType::float32) {
    return finish_tile_as<DType::float32, kWhole>(epilogue, sums, out, offsets, column, lanes);
  }
  alignas(64) float spilled[kRows][kVectors * kLanes];
  int64_t places[kRows];
  SPORO_FOR_TILE(i, j) store(spilled[i] + j * kLanes, sums[i][j]), places[i] = offsets[i];
  finish(epilogue, {spilled[0], kVectors * kLanes, kRows, (kVectors - 1) * kLanes + lanes, out, places, 0, column});
}

// The height of the next tile. Tiles of five rows are as fast as those of six, and lower ones are not.
SPORO_INLINE int64_t next_height(int64_t rows) {
  if (rows <= 6) return rows;
  if (rows < 10 || rows == 13 || rows == 14) return (rows + 1) / (rows < 10 ? 2 : 3);
  return rows > 25 || rows % 6 == 0 ? 6 : 5;
}

}  // namespace sporo::simd::SPORO_ISA
