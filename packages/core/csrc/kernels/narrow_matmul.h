// Products of halves, and coarse ones, which may be as inexact as if their operands were rounded to bfloat16.
#pragma once

#include "kernels/epilogue.h"
#include "kernels/panels.h"

namespace sporo {

// Writes a dense block of one matrix of an operand, from what the operand's buffer holds.
using BlockMaker = std::function<void(const void* buffer, int64_t matrix, Range rows, Range columns, void* out)>;

struct MatmulShape {
  FloatFormat format;  // of the operands
  Ints batch;
  int64_t m, k, n;
  Ints a_strides, b_strides;
  BlockMaker blocks[2] =
      {};  // for an operand of a coarse product that is not in memory. Its strides are those of C order
};

// Whether a coarse product is faster than an exact one on this processor.
bool gains_by_coarseness(int64_t m, int64_t k, int64_t n);

// Reserves scratch memory and returns the body. No size is zero.
std::function<void(const Call&)> narrow_matmul(Kernel& kernel, const MatmulShape& shape, const Epilogue& epilogue,
                                               bool is_coarse);

}  // namespace sporo
