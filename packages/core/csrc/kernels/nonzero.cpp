// The coordinates of the true items of a mask.
#include <array>
#include <numeric>

#include "kernels/kernels.h"

namespace sporo {
namespace {

constexpr int64_t kMostPieces = 32, kShortestPiece = 16384, kBlock = 1024;

// Writes a row for each true item in [begin, end), until `out` is full.
void list_coordinates(const uint8_t* mask, const std::vector<Axis>& axes, int64_t begin, int64_t end, int64_t* out,
                      int64_t room) {
  const int last = axes.size() - 1;
  Odometer place(axes.data(), axes.size(), begin);
  for (int64_t count, found[kBlock]; begin < end; begin += count, place.advance(count)) {
    const int64_t first = place.index(last);
    int64_t kept = 0;
    count = std::min({kBlock, end - begin, axes[last].size - first});
    for (int64_t i = 0; i < count; ++i) found[kept] = first + i, kept += mask[begin + i] != 0;  // with no branch
    kept = std::min(kept, room);
    for (int axis = 0; axis < last; ++axis) {
      for (int64_t i = 0, index = place.index(axis); i < kept; ++i) out[i * (last + 1) + axis] = index;
    }
    for (int64_t i = 0; i < kept; ++i) out[i * (last + 1) + last] = found[i];
    out += kept * (last + 1), room -= kept;
  }
}

}  // namespace

Kernel plan_nonzero(const Ints& shape, int64_t count) {
  require(shape.size() <= 32, "nonzero: there are too many axes");
  const int64_t size = product(shape), rank = shape.size();
  Kernel kernel({slot_of<uint8_t>(shape)}, {slot_of<int64_t>({count, rank})});
  if (kernel.has_empty_outputs()) return kernel;
  std::vector<Axis> axes;
  for (const int64_t extent : shape) axes.push_back({extent, 0, 0});
  const int64_t piece = std::max(kShortestPiece, ceil_div(size, kMostPieces)), pieces = ceil_div(size, piece);
  kernel.body = [=](const Call& call) {
    const uint8_t* mask = call.at<const uint8_t>(0);
    std::array<int64_t, kMostPieces + 1> starts{};
    call.parallel_each(pieces, 0.3 * piece, [&](int64_t at, int) {
      starts[at + 1] = std::count_if(mask + at * piece, mask + std::min(size, (at + 1) * piece),
                                     [](uint8_t item) { return item != 0; });
    });
    std::partial_sum(starts.begin(), starts.end(), starts.begin(),
                     [=](int64_t start, int64_t more) { return std::min(start + more, count); });
    int64_t* out = call.at<int64_t>(1);
    call.parallel_each(pieces, 2.0 * piece, [&](int64_t at, int) {
      if (starts[at] == starts[at + 1]) return;
      list_coordinates(mask, axes, at * piece, std::min(size, (at + 1) * piece), out + starts[at] * rank,
                       starts[at + 1] - starts[at]);
    });
    std::fill(out + starts.back() * rank, out + count * rank, 0);
  };
  return kernel;
}

}  // namespace sporo
