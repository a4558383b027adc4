// The operand of a reduction, where it is a part of its buffer. Positions count its items as if they were dense.
#pragma once

#include "kernels/elementwise/tile_program.h"
#include "kernels/kernels.h"
#include "simd/dispatch.h"

namespace sporo {

class StridedOperand {
 public:
  // How positions that are evenly spaced move through the axes. With no steps, they are unevenly spaced in the buffer.
  struct Walk {
    size_t axis;
    int64_t steps;
  };

  StridedOperand(const Placement::value_type& part, int64_t item_size, int64_t count) : offset_(std::get<1>(part)) {
    const auto& [shape, offset, strides] = part;
    require(strides.size() == shape.size() && product(shape) == count, "reduce: the part does not fit the shape");
    require(offset >= 0 && offset <= kMaxSize, "reduce: a part cannot start there");
    input_.span = span_of(shape, strides), input_.move = simd::routines().move;
    input_.axes = merge_axes(zip_axes(shape, strides, dense_strides(shape)));
    if (input_.axes.size() == 1) input_.axes.insert(input_.axes.begin(), {1, 0, count});
    elementwise::set_item_size(input_, item_size);
  }

  Slot slot() const { return slot_of(input_.item_size, {offset_ + input_.span}); }

  Walk walk(int64_t distance) const {
    size_t axis = 0;
    while (axis + 1 < input_.axes.size() && input_.axes[axis].target > distance) ++axis;
    const int64_t unit = std::max<int64_t>(input_.axes[axis].target, 1);
    return {axis, distance % unit ? 0 : distance / unit};
  }

  // Points the job at its items in the buffer, with the repeats that are evenly spaced there. False if one is not.
  bool locate(const char* buffer, int64_t first, Walk rows, Walk repeats, simd::Columns& job) const {
    const std::vector<Axis>& axes = input_.axes;
    if (axes.back().source != 1) return false;
    const Odometer start(axes.data(), static_cast<int>(axes.size()), first);
    int64_t left[64];
    for (size_t axis = 0; axis < axes.size(); ++axis) left[axis] = axes[axis].size - 1 - start.index(axis);
    if ((left[axes.size() - 1] -= job.columns - 1) < 0) return false;
    if (!rows.steps || (left[rows.axis] -= (job.size - 1) * rows.steps) < 0) return false;
    job.in = buffer + (offset_ + start.source) * input_.item_size;
    job.repeats = repeats.steps ? std::min(job.repeats, left[repeats.axis] / repeats.steps + 1) : 1;
    job.row_stride = rows.steps * axes[rows.axis].source, job.repeat_stride = repeats.steps * axes[repeats.axis].source;
    return true;
  }

  // It may write up to simd::kBlockBytes past the last item.
  void copy(const char* buffer, int64_t first, int64_t count, char* out) const {
    input_.gather(input_, const_cast<char*>(buffer) + offset_ * input_.item_size, first, count, false, out);
  }

 private:
  elementwise::Input input_{};
  int64_t offset_;
};

}  // namespace sporo
