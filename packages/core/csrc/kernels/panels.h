// What matmul and the convolutions share in feeding the micro-kernel.
#pragma once

#include "kernels/float_format.h"
#include "kernels/kernels.h"

namespace sporo {

constexpr int64_t kMaxDepth = 384;  // of the summed axis in one go: a strip of A fits the first-level cache
constexpr int64_t kStripRows = 64;  // of a transposed A that are copied together

// B in panels of whole rows, one panel after the other.
struct Panels {
  int64_t width, depth, count;

  Panels(const simd::Routines& routines, int64_t rows, int64_t columns)
      : width(std::min(routines.panel_width, round_up(columns, routines.lanes))),
        depth(rows),
        count(ceil_div(columns, width)) {}

  int64_t stride() const { return depth * width; }

  // Writes `rows` rows of B, each `row_step` after the one before.
  void pack(const simd::Routines& routines, simd::Matrix b, int64_t rows, int64_t columns, float* first_row,
            int64_t row_step = 1) const {
    if (b.column_stride == 1 && row_step == 1) {
      return routines.gather({b.data, nullptr, b.row_stride, rows, columns, first_row, width, stride()});
    }
    for (int64_t column = 0; column < columns; column += width, first_row += stride()) {
      const simd::Matrix piece{b.data + column * b.column_stride, b.row_stride, b.column_stride};
      routines.pack(piece, rows, std::min(width, columns - column), first_row, row_step * width);
    }
  }

  void use_in(simd::Product& product, const float* packed) const {
    product.b = packed;
    product.b_row_stride = width;
    product.b_panel_stride = stride();
  }
};

struct Range {
  int64_t begin, size;
};

// Products take floats, or int32 with no epilogue. That moves as float32, and only the inner loops differ.
inline FloatFormat factor_format(const std::string& dtype, const EpilogueSteps& steps) {
  require(dtype != "int32" || steps == EpilogueSteps{}, "a product of int32 takes no epilogue");
  return dtype == "int32" ? FloatFormat() : FloatFormat(dtype);
}

inline double product_cycles(const simd::Routines& routines, double rows, double depth, int64_t columns) {
  return rows * (depth + 8) * ceil_div(columns, routines.lanes) / 2;
}

}  // namespace sporo
