#include "runtime/shape.h"

#include <stdexcept>

namespace sporo {

void refuse(const std::string& message) { throw std::invalid_argument(message); }

std::string to_text(const Ints& values) {
  std::string text;
  for (int64_t value : values) text += (text.empty() ? "" : ", ") + std::to_string(value);
  return "(" + text + ")";
}

int64_t product(const Ints& extents) {
  int64_t total = 1;
  bool empty = false;
  for (int64_t extent : extents) {
    if (extent < 0) refuse("the sizes " + to_text(extents) + " must not be negative");
    if (extent == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(total, extent, &total) || total > kMaxSize) {
      refuse("the sizes " + to_text(extents) + " are too large for an array");
    }
  }
  return empty ? 0 : total;
}

Reach reach_of(const Ints& shape, const Ints& strides) {
  Reach reach;
  for (size_t i = 0; i < shape.size(); ++i) {
    int64_t step, &end = strides[i] < 0 ? reach.low : reach.high;
    if (__builtin_mul_overflow(shape[i] - 1, strides[i], &step) || __builtin_add_overflow(end, step, &end) ||
        end > kMaxSize || end < -kMaxSize) {
      refuse("the strides " + to_text(strides) + " are too large for the shape " + to_text(shape));
    }
  }
  return reach;
}

int64_t span_of(const Ints& shape, const Ints& strides) {
  if (shape.size() != strides.size()) {
    refuse("the shape " + to_text(shape) + " needs one stride for each axis, not " + to_text(strides));
  }
  if (product(shape) == 0) return 0;
  const Reach reach = reach_of(shape, strides);
  if (reach.low < 0) refuse("the strides " + to_text(strides) + " must not be negative");
  return reach.high + 1;
}

Ints dense_strides(const Ints& shape) {
  Ints strides(shape.size(), 1);
  for (size_t i = shape.size(); i-- > 1;) strides[i - 1] = strides[i] * shape[i];
  return strides;
}

std::vector<Axis> zip_axes(const Ints& shape, const Ints& source_strides, const Ints& target_strides) {
  std::vector<Axis> axes;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] != 1) axes.push_back({shape[i], source_strides[i], target_strides[i]});
  }
  return axes;
}

std::vector<Axis> merge_axes(const std::vector<Axis>& axes) {
  std::vector<Axis> merged;
  for (const Axis& axis : axes) {
    if (axis.size == 1) continue;
    if (!merged.empty() && merged.back().source == axis.size * axis.source &&
        merged.back().target == axis.size * axis.target) {
      merged.back() = {merged.back().size * axis.size, axis.source, axis.target};
    } else {
      merged.push_back(axis);
    }
  }
  if (merged.empty()) merged.push_back({1, 1, 1});
  return merged;
}

}  // namespace sporo
