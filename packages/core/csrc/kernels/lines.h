// Kernels that work on each line along the middle axis of arrays (outer, length, inner).
#pragma once

#include "runtime/kernel.h"

namespace sporo {

struct Line {
  int64_t item_size, length;
};

// `work` sees one line as a whole call: its buffers are dense lines, and its shared scratch is its own. It gets several
// threads only if the lines are too few to divide among them. `cycles` is the rough cost of one line.
Kernel plan_lines(int64_t outer, int64_t inner, const std::vector<Line>& inputs, const std::vector<Line>& outputs,
                  int64_t scratch_bytes, double cycles, std::function<void(const Call&)> work);

}  // namespace sporo
