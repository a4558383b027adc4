// Where the maximum is, in windows that tables give. Each map may have windows of its own.
#include <array>
#include <limits>

#include "kernels/dtype.h"
#include "kernels/kernels.h"

namespace sporo {
namespace {

constexpr int kRank = 3;  // missing axes come first, and have one place

struct Bins {
  int64_t size = 1, count = 1, step = 1;
  size_t buffer = 0;  // of the bounds; none for a missing axis
};

struct Span {
  int64_t first, last;
};

// An integer that orders as the item does. The two zeros have one key, and every NaN has the largest.
template <class Key, bool kIsFloat>
Key key_of(Key bits) {
  if constexpr (!kIsFloat) return bits;
  constexpr Key kLargest = std::numeric_limits<Key>::max();
  constexpr Key kInfinite = static_cast<Key>(sizeof(Key) == 4 ? 0x7f800000 : 0x7ff0000000000000);
  const Key size = bits & kLargest, sign = -static_cast<Key>(bits < 0);
  return size > kInfinite ? kLargest : (size ^ sign) - sign;
}

// One row of results. Their windows cover the `lines` of the map that start at these offsets.
struct Row {
  const void* map;
  const int64_t* lines;
  const Span* spans;
  int64_t line_count, length, count, width, step;
  void* keys;  // these two have room for a line
  uint32_t* offsets;
};

// Finds the first maximum of each column, and then of the columns of each window. Every window is read as if it were
// `width` wide, by repeating its last place, so that no branch depends on the data or on the bounds.
template <class Key, bool kIsFloat>
void locate_row(const Row row, int64_t* __restrict out) {
  using Ranking = std::conditional_t<sizeof(Key) == 4, int64_t, __int128>;  // by the key, and then by being early
  constexpr int64_t kPositions = int64_t{1} << 32;
  Key* __restrict keys = static_cast<Key*>(row.keys);
  uint32_t* __restrict offsets = row.offsets;
  for (int64_t i = 0; i < row.line_count; ++i) {
    const Key* line = static_cast<const Key*>(row.map) + row.lines[i];
    const uint32_t offset = row.lines[i];
    for (int64_t x = 0; i == 0 && x < row.length; ++x) keys[x] = key_of<Key, kIsFloat>(line[x]), offsets[x] = offset;
    for (int64_t x = 0; i > 0 && x < row.length; ++x) {
      const Key key = key_of<Key, kIsFloat>(line[x]), best = keys[x];
      offsets[x] ^= (offsets[x] ^ offset) & -static_cast<uint32_t>(key > best);
      keys[x] = key > best ? key : best;
    }
  }
  const auto ranking = [&](int64_t x) { return Ranking{keys[x]} * kPositions + (kPositions - 1 - offsets[x] - x); };
  for (int64_t j = 0; j < row.count; ++j) {
    const auto [first, last] = row.spans[j];
    Ranking best = ranking(first);
    for (int64_t tap = 1; tap < row.width; ++tap)
      best = std::max(best, ranking(std::min(first + tap * row.step, last)));
    out[j] = ~static_cast<uint32_t>(best);
  }
}

auto locator_for(const std::string& dtype) {
  if (dtype == "float32") return locate_row<int32_t, true>;
  if (dtype == "float64") return locate_row<int64_t, true>;
  if (dtype == "int32") return locate_row<int32_t, false>;
  require(dtype == "int64", "bin_maxima: the items must be float32, float64, int32 or int64");
  return locate_row<int64_t, false>;
}

}  // namespace

Kernel plan_bin_maxima(const std::string& dtype, int64_t maps, const Ints& sizes, const Ints& counts,
                       const Ints& widths, const Ints& steps, bool per_map) {
  const size_t rank = sizes.size();
  require(rank >= 1 && rank <= kRank && counts.size() == rank && widths.size() == rank && steps.size() == rank,
          "bin_maxima: there must be 1 to 3 axes, each with a size, a count, a width and a step");
  const auto locate = locator_for(dtype);
  const int64_t item_size = item_size_of(dtype), area = product(sizes);
  require(area <= UINT32_MAX, "a map that is pooled must have fewer than 2^32 pixels");
  std::vector<Slot> inputs{slot_of(item_size, {maps, area})};
  std::array<Bins, kRank> axes;
  std::array<int64_t, kRank> most{1, 1, 1};  // places in a window
  for (size_t i = 0; i < rank; ++i) {
    require(std::min({sizes[i], widths[i], steps[i]}) >= 1, "bin_maxima: sizes, widths and steps must be positive");
    axes[kRank - rank + i] = {sizes[i], counts[i], std::min(steps[i], sizes[i]), inputs.size()};
    most[kRank - rank + i] = std::min(widths[i], sizes[i]);
    inputs.push_back(slot_of<int64_t>({per_map ? maps : 1, counts[i], 2}));
  }
  Kernel kernel(inputs, {slot_of<int64_t>({maps, product(counts)})});
  if (kernel.has_empty_outputs()) return kernel;
  const int64_t rows = axes[0].count * axes[1].count, columns = axes[2].count;
  const Part<int64_t> line_room(kernel.thread_scratch, {most[0], most[1]});
  const Part<int64_t> key_room(kernel.thread_scratch, {axes[2].size});
  const Part<uint32_t> offset_room(kernel.thread_scratch, {axes[2].size});
  const Part<Span> span_room(kernel.thread_scratch, {columns});

  kernel.body = [=](const Call& call) {
    const auto span_of_bin = [&](const Bins& axis, int64_t map, int64_t bin) -> Span {
      if (!axis.buffer) return {0, 0};
      const int64_t* bounds = call.at<const int64_t>(axis.buffer) + 2 * (per_map * map * axis.count + bin);
      const int64_t first = std::clamp<int64_t>(bounds[0], 0, axis.size - 1);
      return {first, std::clamp<int64_t>(bounds[1], first, axis.size - 1)};
    };
    const double cycles = columns * (4 + 2.0 * most[2]) + 1.0 * axes[2].size * most[0] * most[1];
    call.parallel_for(maps * rows, cycles, [&](int64_t begin, int64_t end, int thread) {
      int64_t* lines = line_room.in(call.local<char>(thread));
      Span* spans = span_room.in(call.local<char>(thread));
      int64_t map = begin / rows, plane = begin % rows / axes[1].count, row = begin % axes[1].count;
      for (int64_t index = begin; index < end; ++index) {
        if (index == begin || (per_map && !plane && !row)) {
          for (int64_t j = 0; j < columns; ++j) spans[j] = span_of_bin(axes[2], map, j);
        }
        const Span deep = span_of_bin(axes[0], map, plane), high = span_of_bin(axes[1], map, row);
        int64_t line_count = 0;
        for (int64_t a = 0, z = deep.first; a < most[0] && z <= deep.last; ++a, z += axes[0].step) {
          for (int64_t b = 0, y = high.first; b < most[1] && y <= high.last; ++b, y += axes[1].step) {
            lines[line_count++] = (z * axes[1].size + y) * axes[2].size;
          }
        }
        locate({call.at<const char>(0) + map * area * item_size, lines, spans, line_count, axes[2].size, columns,
                most[2], axes[2].step, key_room.in(call.local<char>(thread)), offset_room.in(call.local<char>(thread))},
               call.at<int64_t>(rank + 1) + index * columns);
        if (++row < axes[1].count) continue;
        row = 0;
        if (++plane == axes[0].count) plane = 0, ++map;
      }
    });
  };
  return kernel;
}

}  // namespace sporo
