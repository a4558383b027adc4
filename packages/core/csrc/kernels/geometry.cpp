// Distances between points, and the suppression of boxes that overlap.
#include "kernels/dtype.h"
#include "kernels/kernels.h"
#include "simd/dispatch.h"

namespace sporo {
namespace {

using simd::Metric;

template <class T>
constexpr int64_t kPanelColumns = simd::kDistancePanelBytes / sizeof(T);

Metric metric_of(double order) {
  require(order == 1 || order == 2, "the order of a distance must be 1 or 2");
  return order == 1 ? Metric::manhattan : Metric::euclidean;
}

template <class T>
simd::DistanceLoops distance_loops() {
  return sizeof(T) == 4 ? simd::routines().float_distances : simd::routines().double_distances;
}

// panel[k][j] = in[k * row_stride + j * column_stride], and zero beyond the columns.
template <class T>
void pack_panel(const T* in, int64_t rows, int64_t row_stride, int64_t columns, int64_t column_stride, T* panel) {
  for (int64_t k = 0; k < rows; ++k, panel += kPanelColumns<T>) {
    for (int64_t j = 0; j < columns; ++j) panel[j] = in[k * row_stride + j * column_stride];
    std::fill(panel + columns, panel + kPanelColumns<T>, 0);
  }
}

template <class T>
Kernel plan_distances_of(int64_t batch, int64_t m, int64_t n, int64_t depth, Metric metric) {
  Kernel kernel({slot_of<T>({batch, m, depth}), slot_of<T>({batch, n, depth})}, {slot_of<T>({batch, m, n})});
  if (kernel.has_empty_outputs()) return kernel;
  const Part<T> panel(kernel.thread_scratch, {depth, kPanelColumns<T>});
  const int64_t panels = ceil_div(n, kPanelColumns<T>), rows = even_part(m, 512, 4), blocks = ceil_div(m, rows);
  kernel.body = [=, loops = distance_loops<T>()](const Call& call) {
    call.parallel_each(batch * blocks * panels, rows * (8.0 * depth + 50), [&](int64_t task, int thread) {
      const int64_t item = task / panels / blocks, row = task / panels % blocks * rows;
      const int64_t column = task % panels * kPanelColumns<T>, columns = std::min(kPanelColumns<T>, n - column);
      T* packed = panel.in(call.local<char>(thread));
      pack_panel(call.at<const T>(1) + (item * n + column) * depth, depth, 1, columns, depth, packed);
      loops.measure(metric, {call.at<const T>(0) + (item * m + row) * depth, packed, std::min(rows, m - row), columns,
                             depth, call.at<T>(2) + (item * m + row) * n + column, n});
    });
  };
  return kernel;
}

template <class T>
Kernel plan_pulls_of(int64_t batch, int64_t m, int64_t n, int64_t depth, Metric metric, bool transposed) {
  const Slot points = slot_of<T>({batch, m, depth});
  Kernel kernel({points, slot_of<T>({batch, n, depth}), slot_of<T>({batch, m, n})}, {points});
  if (kernel.has_empty_outputs()) return kernel;
  const Part<T> panel(kernel.thread_scratch, {depth, kPanelColumns<T>});
  const Part<T> weights(kernel.thread_scratch, {n, kPanelColumns<T>});
  const int64_t panels = ceil_div(m, kPanelColumns<T>), own_stride = transposed ? 1 : n;
  kernel.body = [=, loops = distance_loops<T>()](const Call& call) {
    call.parallel_each(batch * panels, n * (8.0 * depth + 50), [&](int64_t task, int thread) {
      const int64_t item = task / panels, first = task % panels * kPanelColumns<T>;
      const int64_t columns = std::min(kPanelColumns<T>, m - first), start = (item * m + first) * depth;
      char* scratch = call.local<char>(thread);
      pack_panel(call.at<const T>(0) + start, depth, 1, columns, depth, panel.in(scratch));
      pack_panel(call.at<const T>(2) + item * m * n + (n ? first * own_stride : 0), n, transposed ? m : 1, columns,
                 own_stride, weights.in(scratch));
      loops.pull(
          metric,
          {call.at<const T>(1) + item * n * depth, panel.in(scratch), n, columns, depth, call.at<T>(3) + start, depth},
          weights.in(scratch));
    });
  };
  return kernel;
}

// The boxes that have been kept, with an array for each coordinate and one for the areas.
template <class T>
class KeptBoxes {
 public:
  int64_t count = 0;

  KeptBoxes(T* memory, int64_t room, T threshold) : memory_(memory), room_(room), threshold_(threshold) {}

  void add(const T* box) {
    for (int i = 0; i < 4; ++i) memory_[i * room_ + count] = box[i];
    memory_[4 * room_ + count++] = area(box[2] - box[0], box[3] - box[1]);
  }

  // Whether one of them, from `first` on, overlaps the box too much. An overlap of NaN does not.
  bool suppress(const T* box, int64_t first) const {
    constexpr int64_t kBlock = 32;
    const T *x1 = memory_, *y1 = x1 + room_, *x2 = y1 + room_, *y2 = x2 + room_, *areas = y2 + room_;
    const T left = box[0], top = box[1], right = box[2], bottom = box[3], own = area(right - left, bottom - top);
    for (; first < count; first += kBlock) {
      int hits = 0;
      for (int64_t i = first, end = std::min(count, first + kBlock); i < end; ++i) {
        const T common = area(least(x2[i], right) - most(x1[i], left), least(y2[i], bottom) - most(y1[i], top));
        const T whole = areas[i] + own - common;
        hits += common / (whole <= 0 ? 1 : whole) > threshold_;
      }
      if (hits) return true;
    }
    return false;
  }

 private:
  static T least(T a, T b) { return b < a ? b : a; }
  static T most(T a, T b) { return a < b ? b : a; }
  static T area(T width, T height) { return most(width, 0) * most(height, 0); }

  T* memory_;
  int64_t room_;
  T threshold_;
};

// The threads test a group of boxes against those kept before it. Then one thread settles the group itself.
template <class T>
Kernel plan_suppress_of(int64_t count, double threshold) {
  constexpr int64_t kGroup = 128;
  Kernel kernel({slot_of<T>({count, 4})}, {slot_of<uint8_t>({count})});
  kernel.shared_scratch = slot_of<T>({5, count}).bytes;
  kernel.body = [=](const Call& call) {
    const T* boxes = call.at<const T>(0);
    uint8_t* stays = call.at<uint8_t>(1);
    KeptBoxes<T> kept(call.shared<T>(), count, static_cast<T>(threshold));
    for (int64_t first = 0; first < count; first += kGroup) {
      const int64_t size = std::min(kGroup, count - first), earlier = kept.count;
      call.parallel_each(size, earlier,
                         [&](int64_t i, int) { stays[first + i] = !kept.suppress(boxes + 4 * (first + i), 0); });
      for (int64_t i = first; i < first + size; ++i) {
        stays[i] = stays[i] && !kept.suppress(boxes + 4 * i, earlier);
        if (stays[i]) kept.add(boxes + 4 * i);
      }
    }
  };
  return kernel;
}

bool is_float32(const std::string& dtype) {
  if (dtype != "float32" && dtype != "float64") refuse("coordinates must be float32 or float64, not " + dtype);
  return dtype == "float32";
}

}  // namespace

Kernel plan_distances(const std::string& dtype, int64_t batch, int64_t m, int64_t n, int64_t depth, double order) {
  return (is_float32(dtype) ? plan_distances_of<float> : plan_distances_of<double>)(batch, m, n, depth,
                                                                                    metric_of(order));
}

Kernel plan_pulls(const std::string& dtype, int64_t batch, int64_t m, int64_t n, int64_t depth, double order,
                  bool transposed) {
  return (is_float32(dtype) ? plan_pulls_of<float> : plan_pulls_of<double>)(batch, m, n, depth, metric_of(order),
                                                                            transposed);
}

Kernel plan_suppress(const std::string& dtype, int64_t count, double threshold) {
  return (is_float32(dtype) ? plan_suppress_of<float> : plan_suppress_of<double>)(count, threshold);
}

}  // namespace sporo
