// Size arithmetic and argument checks for planning.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace sporo {

using Ints = std::vector<int64_t>;

// No size or reach may pass this, which leaves room to add a few of them without overflow.
constexpr int64_t kMaxSize = int64_t{1} << 56;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return a > 0 ? (a - 1) / b + 1 : a / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

// The size of the fewest equal parts of `total` that are at most about `limit`, as a multiple of `multiple`.
constexpr int64_t even_part(int64_t total, int64_t limit, int64_t multiple = 1) {
  return total > 0 ? round_up(ceil_div(total, ceil_div(total, limit)), multiple) : multiple;
}

[[noreturn]] void refuse(const std::string& message);  // a ValueError
inline void require(bool condition, const char* message) {
  if (!condition) refuse(message);
}

std::string to_text(const Ints& values);

// Refuses negative extents, and any whose product is too large even with the zeros left out.
int64_t product(const Ints& extents);

// The lowest and the highest offset of a strided array that is not empty.
struct Reach {
  int64_t low = 0, high = 0;
};
Reach reach_of(const Ints& shape, const Ints& strides);

// How many items a buffer needs to hold a strided array that starts at its first item.
int64_t span_of(const Ints& shape, const Ints& strides);

Ints dense_strides(const Ints& shape);

// An axis that two arrays walk together.
struct Axis {
  int64_t size, source, target;
};

// Drops axes of size 1, and joins neighbours that step as one. At least one axis remains.
std::vector<Axis> merge_axes(const std::vector<Axis>& axes);
std::vector<Axis> zip_axes(const Ints& shape, const Ints& source_strides, const Ints& target_strides);

// Counts through some axes in row-major order, from a flat position on.
class Odometer {
 public:
  int64_t source = 0, target = 0;

  Odometer(const Axis* axes, int rank, int64_t position) : axes_(axes), rank_(rank) {
    for (int i = rank - 1; i >= 0; --i) {
      const bool last = position < axes[i].size;  // spares a division
      index_[i] = last ? position : position % axes[i].size;
      position = last ? 0 : position / axes[i].size;
      source += index_[i] * axes[i].source;
      target += index_[i] * axes[i].target;
    }
  }

  int64_t index(int axis) const { return index_[axis]; }

  // `steps` must not pass the end of the last axis.
  void advance(int64_t steps = 1) {
    for (int i = rank_ - 1; i >= 0; --i, steps = 1) {
      const bool wraps = index_[i] + steps == axes_[i].size;
      if (wraps) steps = -index_[i];
      index_[i] += steps;
      source += steps * axes_[i].source;
      target += steps * axes_[i].target;
      if (!wraps) return;
    }
  }

 private:
  const Axis* axes_;
  int rank_;
  int64_t index_[64];  // merged axes have at least two items each, so there are fewer than this
};

}  // namespace sporo
