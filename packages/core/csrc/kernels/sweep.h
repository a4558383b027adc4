// The geometry of a sliding window, shared by convolution and pooling.
//
// Padding is never stored or multiplied. The target pixels are sorted into patches whose windows have the same taps
// inside the source image, and a patch uses only those. Strides, dilation and the backward direction are all patches.
#pragma once

#include <array>

#include "kernels/kernels.h"

namespace sporo {

// The batch, then three spatial axes. Missing ones have size 1.
constexpr int kSweepAxes = 4;
using Extents = std::array<int64_t, kSweepAxes>;

// Evenly spaced target positions on one axis that have the same taps. Taps are listed in the order of the source.
struct Run {
  int64_t count, target, target_step;
  int64_t source, source_step;           // where the first tap lands
  int64_t taps, tap, tap_step, tap_gap;  // how many, their positions in the kernel, and their distance in the source
};

struct Box {
  Extents begin, end;
};

// A run on each axis, with positions and steps in flat pixels, and taps in the flat kernel.
struct Patch {
  std::array<Run, kSweepAxes> runs;

  int64_t pixels() const { return runs[0].count * runs[1].count * runs[2].count * runs[3].count; }

  int64_t last_target() const {
    int64_t last = 0;
    for (const Run& run : runs) last += run.target + (run.count - 1) * run.target_step;
    return last;
  }

  // Calls visit(source, target) at the start of each line of pixels along `axis`.
  template <class Visit>
  void for_each_line(int axis, const Visit& visit) const {
    const Run &a = runs[axis < 1], &b = runs[1 + (axis < 2)], &c = runs[2 + (axis < 3)];
    const int64_t source = a.source + b.source + c.source + runs[axis].source;
    const int64_t target = a.target + b.target + c.target + runs[axis].target;
    for (int64_t i = 0; i < a.count; ++i) {
      for (int64_t j = 0; j < b.count; ++j) {
        for (int64_t k = 0; k < c.count; ++k) {
          visit(source + i * a.source_step + j * b.source_step + k * c.source_step,
                target + i * a.target_step + j * b.target_step + k * c.target_step);
        }
      }
    }
  }

  // Calls visit(distance from the first tap in the source, tap) for the first `per_row` taps of each kernel row.
  template <class Visit>
  void for_each_tap(int64_t per_row, const Visit& visit) const {
    const Run &a = runs[1], &b = runs[2], &c = runs[3];
    for (int64_t i = 0; i < a.taps; ++i) {
      for (int64_t j = 0; j < b.taps; ++j) {
        for (int64_t k = 0; k < per_row; ++k) {
          visit(i * a.tap_gap + j * b.tap_gap + k * c.tap_gap,
                a.tap + b.tap + c.tap + i * a.tap_step + j * b.tap_step + k * c.tap_step);
        }
      }
    }
  }

  template <class Visit>
  void for_each_tap(const Visit& visit) const {
    for_each_tap(runs[3].taps, visit);
  }

  // The axis whose lines are worth walking: the last one, unless it is short and another is longer.
  int line_axis() const;
};

// The target, cut into boxes of at most some number of pixels.
class Boxes {
 public:
  Boxes(const Extents& sizes, int64_t most_pixels);
  int64_t count() const { return counts_[0] * counts_[1] * counts_[2] * counts_[3]; }
  Box operator[](int64_t index) const;

 private:
  Extents sizes_, steps_, counts_;
};

class Sweep {
 public:
  // Forward, the input is the source and the output the target. Backward they swap, and the kernel is flipped.
  enum class Direction { forward, backward };

  Sweep(int64_t batch, const Window& window, Direction direction);

  const Extents& target_sizes() const { return target_sizes_; }
  int64_t source_pixels() const { return source_pixels_; }
  int64_t target_pixels() const { return target_pixels_; }
  int64_t source_image_pixels() const { return source_strides_[0]; }
  int64_t taps() const { return taps_; }
  int64_t most_taps_inside() const;  // that any patch has

  template <class Visit>
  void for_each_patch(const Box& box, const Visit& visit) const {
    Patch patch;
    clip(box, 0, 0, patch);
    for (size_t i = 0; i < runs_[1].size(); ++i) {
      if (!clip(box, 1, i, patch)) continue;
      for (size_t j = 0; j < runs_[2].size(); ++j) {
        if (!clip(box, 2, j, patch)) continue;
        for (size_t k = 0; k < runs_[3].size(); ++k) {
          if (clip(box, 3, k, patch)) visit(patch);
        }
      }
    }
  }

 private:
  // Puts the part of a run that lies in the box into the patch. Returns whether there is any.
  bool clip(const Box& box, int axis, size_t index, Patch& patch) const;

  std::array<std::vector<Run>, kSweepAxes> runs_;
  Extents target_sizes_, source_strides_, target_strides_, tap_strides_;
  int64_t source_pixels_, target_pixels_, taps_;
};

}  // namespace sporo
