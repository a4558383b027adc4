// Whether a block of a product is accurate enough in 16-bit integers. docs/kernels.md gives the reasons for each rule.
#pragma once

#include <algorithm>
#include <cmath>

#include "simd/routines.h"

namespace sporo {

// Rows of A or columns of B, over one stretch of the summed axis.
struct MeasuredLines {
  int64_t count;
  simd::LineMeasures measures;
};

class ShortsErrors {
 public:
  // The variances of the error of one row of the result, summed along that row.
  struct Row {
    double in_shorts, in_bfloat16;
  };

  ShortsErrors(Row* rows, int64_t count) : rows_(rows), count_(count) { std::fill_n(rows, count, Row{}); }

  // An item's variance is a sixth of its step's square, and it meets every item of the other operand once.
  // Returns false if the block is sure to be refused.
  bool add(const MeasuredLines& rows, const MeasuredLines& columns, int64_t depth) {
    double steps = 0, squares = 0, losses = 0, fourth_powers = 0;
    for (int64_t j = 0; j < columns.count; ++j) {
      const double step = columns.measures.steps[j], own = columns.measures.squares[j];
      steps += step * step, squares += own, fourth_powers += own * own, losses += columns.measures.losses[j];
    }
    const double per_item = 1.0 / depth;
    for (int64_t i = 0; i < count_; ++i) {
      const double step = rows.measures.steps[i], own = rows.measures.squares[i];
      rows_[i].in_shorts += (step * step * squares + own * steps) * (1.0 / 6);
      rows_[i].in_bfloat16 += (rows.measures.losses[i] * squares + own * losses) * per_item;
      are_bfloat16_ &= rows_[i].in_bfloat16 == 0;
    }
    return are_bfloat16_ || squares * squares >= kFewestColumns * fourth_powers;
  }

  // `squares` has the sum of the squares of each row of the result. Not if anything is NaN or infinite.
  bool are_small(const float* squares) const {
    bool are_small = true;
    for (int64_t i = 0; i < count_; ++i) {
      const auto [in_shorts, in_bfloat16] = rows_[i];
      are_small &= (in_shorts <= kShareOfNorm * kShareOfNorm * squares[i]) & (squares[i] < INFINITY) &
                   (are_bfloat16_ | (in_shorts <= kShareOfBfloat16 * kShareOfBfloat16 * in_bfloat16));
    }
    return are_small;
  }

 private:
  static constexpr double kShareOfNorm = 1.2e-3, kShareOfBfloat16 = 0.6;
  static constexpr double kFewestColumns = 4;  // that carry a row's error. With fewer, chance decides its size

  Row* rows_;
  int64_t count_;
  bool are_bfloat16_ = true;  // such operands have been rounded already, so their loss is no measure
};

}  // namespace sporo
