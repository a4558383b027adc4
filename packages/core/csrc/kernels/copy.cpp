// Strided copies: slices, transposes, broadcasts, concatenation and padding.
#include <cstdlib>
#include <cstring>
#include <utility>

#include "kernels/dtype.h"
#include "kernels/kernels.h"
#include "simd/dispatch.h"

namespace sporo {
namespace {

// A region, as planes of `across` by `along` items. The target moves fastest along a row.
struct Planes {
  int64_t buffer, source_offset, target_offset, count = 1;
  std::vector<Axis> outer;
  Axis across{1, 0, 0}, along;
  Axis layers{1, 0, 0};              // a short axis between those two, whose items take turns within a unit of work
  int64_t block_rows, block_length;  // a unit of work
  bool transposes, same_strides, ordered;

  int64_t columns() const { return ceil_div(along.size, block_length); }
  int64_t blocks() const { return ceil_div(across.size, block_rows) * columns(); }  // of one plane
};

// Sorts the axes by target stride, unless two items could then share a target and be written in another order.
bool sort_if_disjoint(std::vector<Axis>& axes) {
  std::vector<Axis> sorted = axes;
  std::sort(sorted.begin(), sorted.end(),
            [](const Axis& a, const Axis& b) { return std::abs(a.target) > std::abs(b.target); });
  int64_t covered = 0;
  for (auto axis = sorted.rbegin(); axis != sorted.rend(); ++axis) {
    if (std::abs(axis->target) <= covered) return false;
    covered += (axis->size - 1) * std::abs(axis->target);
  }
  axes = sorted;
  return true;
}

Planes plan_planes(const Region& region) {
  constexpr int64_t kBlockItems = 4096, kTransposedSide = 32, kShortRow = 8, kSmallPlane = 64, kLayerRows = 64;
  constexpr int64_t kLayersApart = 8192;  // many layers of planes that lie far apart would evict each other's lines
  const auto& [buffer, shape, source_offset, source_strides, target_offset, target_strides] = region;
  Planes planes{};
  planes.buffer = buffer, planes.source_offset = source_offset, planes.target_offset = target_offset;
  std::vector<Axis>& axes = planes.outer = zip_axes(shape, source_strides, target_strides);
  planes.ordered = !sort_if_disjoint(axes);
  axes = merge_axes(axes);
  planes.same_strides =
      std::all_of(axes.begin(), axes.end(), [](const Axis& axis) { return axis.source == axis.target; });
  planes.along = axes.back();
  axes.pop_back();

  auto across = std::find_if(axes.begin(), axes.end(), [](const Axis& axis) { return axis.source == 1; });
  planes.transposes =
      !planes.ordered && across != axes.end() && planes.along.target == 1 && std::abs(planes.along.source) > 1;
  if (!axes.empty()) {
    if (!planes.transposes) across = axes.end() - 1;
    planes.across = *across;
    axes.erase(across);
  }
  // A call for each small plane would be mostly overhead, so then it takes the same row of many planes.
  const bool in_vectors = planes.along.target == 1 && std::abs(planes.along.source) <= 1;
  const bool by_layers =
      !planes.ordered && !planes.transposes && !axes.empty() && planes.across.size * planes.along.size <= kSmallPlane &&
      axes.back().size >= 4 * planes.across.size && planes.across.size * std::abs(axes.back().target) <= kLayersApart;
  if (by_layers) planes.layers = std::exchange(planes.across, axes.back()), axes.pop_back();
  for (const Axis& axis : axes) planes.count *= axis.size;
  // So would rows of a few items that go one by one, so then the columns are walked.
  const bool by_columns = !planes.ordered && !planes.transposes && !in_vectors && planes.along.size < kShortRow &&
                          planes.across.size > planes.along.size;
  if (by_columns) std::swap(planes.across, planes.along);
  const int64_t longest = planes.transposes ? std::max(kTransposedSide, 1024 / planes.across.size)
                          : by_columns      ? kBlockItems / kShortRow
                                            : kBlockItems;
  planes.block_length = std::min(planes.along.size, by_layers ? kLayerRows : longest);
  planes.block_rows = std::min(planes.across.size, by_layers ? kLayerRows : kBlockItems / planes.block_length);
  return planes;
}

// Copies a range of the blocks of all planes.
void copy_blocks(const simd::Routines& routines, const Planes& planes, int64_t item_size, const Call& call,
                 size_t output, int64_t begin, int64_t end) {
  const char* in = call.at<const char>(planes.buffer) + planes.source_offset * item_size;
  char* out = call.at<char>(output) + planes.target_offset * item_size;
  const Axis &across = planes.across, &along = planes.along, &layers = planes.layers;
  const int64_t columns = planes.columns(), blocks = planes.blocks();
  Odometer plane(planes.outer.data(), static_cast<int>(planes.outer.size()), begin / blocks);
  int64_t row = begin % blocks / columns * planes.block_rows, column = begin % columns * planes.block_length;
  for (; begin < end; ++begin) {
    int64_t source = plane.source + row * across.source + column * along.source;
    int64_t target = plane.target + row * across.target + column * along.target;
    for (int64_t layer = 0; layer < layers.size; ++layer, source += layers.source, target += layers.target) {
      routines.move({in + source * item_size, out + target * item_size, item_size,
                     std::min(planes.block_rows, across.size - row), std::min(planes.block_length, along.size - column),
                     across.source, along.source, across.target, along.target, planes.transposes});
    }
    if ((column += planes.block_length) < along.size) continue;
    column = 0;
    if ((row += planes.block_rows) < across.size) continue;
    row = 0;
    plane.advance();
  }
}

void copy_planes(const simd::Routines& routines, const Planes& planes, int64_t item_size, const Call& call,
                 size_t output) {
  const char* in = call.at<const char>(planes.buffer) + planes.source_offset * item_size;
  if (in == call.at<char>(output) + planes.target_offset * item_size && planes.same_strides) return;
  const double cycles = planes.layers.size * planes.block_rows *
                        (4 + planes.block_length * (std::abs(planes.along.source) > 1 ? 1 : item_size / 16.0));
  call.parallel_for(planes.count * planes.blocks(), planes.ordered ? 0 : cycles, [&](int64_t begin, int64_t end, int) {
    copy_blocks(routines, planes, item_size, call, output, begin, end);
  });
}

// Whether the regions are narrow bands of columns of one matrix, from left to right, and so share its cache lines.
bool are_bands(const std::vector<Region>& regions, int64_t item_size) {
  constexpr int64_t kMostBands = 16, kWidestBytes = 4096;
  if (regions.size() < 2 || regions.size() > kMostBands) return false;
  int64_t row = 0, end = 0;
  for (const auto& [buffer, shape, source_offset, source_strides, offset, strides] : regions) {
    std::vector<Axis> axes = zip_axes(shape, strides, strides);
    if (product(shape) == 0 || !sort_if_disjoint(axes) || (axes = merge_axes(axes)).size() > 2) return false;
    if (offset < end || (row && axes[0].target != row) || (axes.size() == 2 && axes[1].target != 1)) return false;
    row = axes[0].target, end = offset + (axes.size() == 2 ? axes[1].size : 1);
    if (end > row) return false;
  }
  return row * item_size <= kWidestBytes;
}

// One past the last item that a side of a region touches.
int64_t end_of(const Ints& shape, int64_t offset, const Ints& strides) {
  const Reach reach = reach_of(shape, strides);
  require(offset >= -reach.low && offset <= kMaxSize, "copy: a region reaches outside its buffer");
  return offset + reach.high + 1;
}

}  // namespace

Kernel plan_copy(int64_t item_size, int64_t input_count, int64_t output_size, const std::vector<Region>& regions) {
  require(input_count >= 0 && input_count < 1 << 24, "copy: the input count is negative or too large");
  with_item_type(item_size, [](auto) {});  // refuses any other size
  Kernel kernel(std::vector<Slot>(input_count), {slot_of(item_size, {output_size})});
  std::vector<Planes> all;
  for (const Region& region : regions) {
    const auto& [buffer, shape, source_offset, source_strides, target_offset, target_strides] = region;
    require(buffer >= 0 && buffer < input_count, "copy: a region's buffer is not an input");
    require(source_strides.size() == shape.size() && target_strides.size() == shape.size(),
            "copy: a region needs one stride for each axis");
    if (product(shape) == 0) continue;
    require(end_of(shape, target_offset, target_strides) <= output_size, "copy: a region reaches outside its buffer");
    kernel.slots[buffer].include(slot_of(item_size, {end_of(shape, source_offset, source_strides)}));
    all.push_back(plan_planes(region));
  }
  // Bands take turns on each part of the rows, while that is in the cache.
  constexpr int64_t kPartBytes = 128 << 10;
  const int64_t parts = are_bands(regions, item_size) ? output_size * item_size / kPartBytes : 0;
  kernel.body = [=, &routines = simd::routines()](const Call& call) {
    if (parts < 2) {
      for (const Planes& planes : all) copy_planes(routines, planes, item_size, call, input_count);
      return;
    }
    call.parallel_each(parts, kPartBytes / 16.0, [&](int64_t part, int) {
      for (const Planes& planes : all) {
        const int64_t count = planes.count * planes.blocks();
        copy_blocks(routines, planes, item_size, call, input_count, count * part / parts, count * (part + 1) / parts);
      }
    });
  };
  return kernel;
}

}  // namespace sporo
