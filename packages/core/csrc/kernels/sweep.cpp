#include "kernels/sweep.h"

#include <numeric>

namespace sporo {
namespace {

constexpr size_t kMostRuns = 1 << 21;

struct Slide {
  int64_t input = 1, output = 1, kernel = 1, stride = 1, dilation = 1, padding = 0;
};

std::array<Slide, kSweepAxes> parse(int64_t batch, const Window& window) {
  const auto& [input, output, kernel, stride, dilation, padding] = window;
  const size_t rank = input.size();
  const auto check = [&](const char* name, const Ints& values, int64_t lowest) {
    if (rank < 1 || rank > 3 || values.size() != rank) refuse("a window has the same 1 to 3 axes in each of its parts");
    for (int64_t value : values) {
      if (value < lowest || value > INT32_MAX)
        refuse(std::string("a window cannot have the ") + name + " " + to_text(values));
    }
  };
  check("input size", input, 0), check("output size", output, 0), check("kernel", kernel, 1);
  check("stride", stride, 1), check("dilation", dilation, 1), check("padding", padding, INT32_MIN);
  std::array<Slide, kSweepAxes> slides;
  slides[0].input = slides[0].output = batch;
  for (size_t i = 0; i < rank; ++i) {
    slides[kSweepAxes - rank + i] = {input[i], output[i], kernel[i], stride[i], dilation[i], padding[i]};
  }
  return slides;
}

// Cuts a run that ignores the edges of the source wherever its taps inside the source change.
void cut_at_edges(const Run& whole, int64_t source_size, std::vector<Run>& runs) {
  const auto taps_inside = [&](int64_t i) {
    const int64_t source = whole.source + i * whole.source_step;
    return std::pair{std::clamp<int64_t>(ceil_div(-source, whole.tap_gap), 0, whole.taps),
                     std::clamp<int64_t>(ceil_div(source_size - source, whole.tap_gap), 0, whole.taps)};
  };
  for (int64_t begin = 0, end; begin < whole.count; begin = end) {
    const auto [first, last] = taps_inside(begin);
    end = begin + 1;
    for (int64_t limit = whole.count; end < limit;) {  // both bounds only ever fall, so bisection finds the change
      const int64_t middle = end + (limit - end) / 2;
      if (taps_inside(middle) == taps_inside(begin)) {
        end = middle + 1;
      } else {
        limit = middle;
      }
    }
    Run run = whole;
    run.count = end - begin;
    run.target += begin * whole.target_step;
    run.source += begin * whole.source_step + first * whole.tap_gap;
    run.taps = last - first;
    run.tap += first * whole.tap_step;
    // Steps that are never taken may be huge.
    if (run.taps == 0) run.source = run.source_step = run.tap = 0;
    if (run.taps <= 1) run.tap_step = run.tap_gap = 1;
    if (run.count == 1) run.source_step = run.target_step = 1;
    require(runs.size() < kMostRuns, "a window's kernel or stride is too large");
    runs.push_back(run);
  }
}

std::vector<Run> forward_runs(const Slide& slide) {
  std::vector<Run> runs;
  cut_at_edges({slide.output, 0, 1, -slide.padding, slide.stride, slide.kernel, 0, 1, slide.dilation}, slide.input,
               runs);
  return runs;
}

// Input positions that are a stride apart are reached by the same taps, from consecutive outputs.
std::vector<Run> backward_runs(const Slide& slide) {
  const int64_t common = std::gcd(slide.stride, slide.dilation), tap_step = slide.stride / common;
  std::vector<Run> runs;
  for (int64_t phase = 0; phase < std::min(slide.stride, slide.input); ++phase) {
    Run run{ceil_div(slide.input - phase, slide.stride),
            phase,
            slide.stride,
            0,
            1,
            0,
            0,
            tap_step,
            slide.dilation / common};
    for (int64_t flipped = 0; flipped < std::min(slide.kernel, tap_step) && run.taps == 0; ++flipped) {
      const int64_t distance = phase + slide.padding - (slide.kernel - 1 - flipped) * slide.dilation;
      if (distance % slide.stride != 0) continue;
      run.source = distance / slide.stride;
      run.tap = flipped;
      run.taps = ceil_div(slide.kernel - flipped, tap_step);
    }
    cut_at_edges(run, slide.output, runs);
  }
  return runs;
}

int64_t fill_strides(const Extents& sizes, Extents& strides) {
  const Ints shape(sizes.begin(), sizes.end());
  const int64_t total = product(shape);
  std::copy_n(dense_strides(shape).begin(), kSweepAxes, strides.begin());
  return total;
}

}  // namespace

int Patch::line_axis() const {
  int best = kSweepAxes - 1;
  for (int axis = best - 1; axis >= 0 && runs[best].count < 8; --axis) {
    if (runs[axis].count > runs[best].count) best = axis;
  }
  return best;
}

Boxes::Boxes(const Extents& sizes, int64_t most_pixels) : sizes_(sizes) {
  for (int axis = kSweepAxes - 1; axis >= 0; --axis) {
    // A patch at the edge of the images has one pixel of each, and eight of those fill a narrow tile.
    const int64_t multiple = axis == 0 && most_pixels >= 8 ? 8 : 1;
    steps_[axis] = even_part(sizes[axis], std::max<int64_t>(most_pixels, 1) / multiple * multiple, multiple);
    counts_[axis] = ceil_div(sizes[axis], steps_[axis]);
    most_pixels = counts_[axis] == 1 ? most_pixels / steps_[axis] : 1;
  }
}

Box Boxes::operator[](int64_t index) const {
  Box box;
  for (int axis = kSweepAxes - 1; axis >= 0; index /= counts_[axis--]) {
    box.begin[axis] = index % counts_[axis] * steps_[axis];
    box.end[axis] = std::min(sizes_[axis], box.begin[axis] + steps_[axis]);
  }
  return box;
}

Sweep::Sweep(int64_t batch, const Window& window, Direction direction) {
  const std::array<Slide, kSweepAxes> slides = parse(batch, window);
  const bool forward = direction == Direction::forward;
  Extents source_sizes, kernel;
  for (int axis = 0; axis < kSweepAxes; ++axis) {
    source_sizes[axis] = forward ? slides[axis].input : slides[axis].output;
    target_sizes_[axis] = forward ? slides[axis].output : slides[axis].input;
    kernel[axis] = slides[axis].kernel;
  }
  source_pixels_ = fill_strides(source_sizes, source_strides_);
  target_pixels_ = fill_strides(target_sizes_, target_strides_);
  taps_ = fill_strides(kernel, tap_strides_);
  for (int axis = 0; axis < kSweepAxes; ++axis) runs_[axis] = (forward ? forward_runs : backward_runs)(slides[axis]);
}

int64_t Sweep::most_taps_inside() const {
  int64_t total = 1;
  for (const std::vector<Run>& runs : runs_) {
    int64_t most = 0;
    for (const Run& run : runs) most = std::max(most, run.taps);
    total *= most;
  }
  return total;
}

bool Sweep::clip(const Box& box, int axis, size_t index, Patch& patch) const {
  const Run& run = runs_[axis][index];
  const auto count_below = [&](int64_t limit) -> int64_t {
    if (limit <= run.target) return 0;
    return limit > run.target + (run.count - 1) * run.target_step ? run.count
                                                                  : ceil_div(limit - run.target, run.target_step);
  };
  const int64_t begin = count_below(box.begin[axis]), end = count_below(box.end[axis]);
  if (begin >= end) return false;
  const int64_t source = source_strides_[axis], target = target_strides_[axis], tap = tap_strides_[axis];
  patch.runs[axis] = {end - begin,
                      (run.target + begin * run.target_step) * target,
                      run.target_step * target,
                      (run.source + begin * run.source_step) * source,
                      run.source_step * source,
                      run.taps,
                      run.tap * tap,
                      run.tap_step * tap,
                      run.tap_gap * source};
  return true;
}

}  // namespace sporo
