// The coordinates of the true items of a mask, or the items of another array there.
#include <array>
#include <numeric>

#include "kernels/dtype.h"
#include "kernels/kernels.h"

namespace sporo {
namespace {

constexpr int64_t kMostPieces = 32, kShortestPiece = 16384, kBlock = 1024;

// Short runs are counted in bytes, of which a vector holds the most.
int64_t count_true(const uint8_t* mask, int64_t size) {
  constexpr int64_t kRun = 240;
  int64_t total = 0;
  for (int64_t first = 0; first < size; first += kRun) {
    uint8_t count = 0;
    for (int64_t i = first, end = std::min(size, first + kRun); i < end; ++i) count += mask[i] != 0;
    total += count;
  }
  return total;
}

// Lists `first` plus the position of each true item, and gives their count. Only mixed runs go item by item.
int64_t list_true(const uint8_t* mask, int64_t size, int64_t first, int64_t* found) {
  constexpr int64_t kRun = 64;
  int64_t kept = 0;
  for (int64_t start = 0; start < size; start += kRun) {
    const int64_t length = std::min(kRun, size - start), count = count_true(mask + start, length);
    if (count == length) {
      std::iota(found + kept, found + kept + count, first + start);
      kept += count;
    } else if (count) {
      for (int64_t i = start; i < start + length; ++i) found[kept] = first + i, kept += mask[i] != 0;  // with no branch
    }
  }
  return kept;
}

// Writes a row for each true item in [begin, end), until `out` is full.
void list_coordinates(const uint8_t* mask, const std::vector<Axis>& axes, int64_t begin, int64_t end, int64_t* out,
                      int64_t room) {
  const int last = axes.size() - 1;
  Odometer place(axes.data(), axes.size(), begin);
  for (int64_t count, found[kBlock]; begin < end; begin += count, place.advance(count)) {
    const int64_t first = place.index(last);
    count = std::min({kBlock, end - begin, axes[last].size - first});
    const int64_t kept = std::min(list_true(mask + begin, count, first, found), room);
    if (last == 1) {  // pairs go in one pass, which the compiler can vectorise
      for (int64_t i = 0, row = place.index(0); i < kept; ++i) out[2 * i] = row, out[2 * i + 1] = found[i];
    } else {
      for (int axis = 0; axis < last; ++axis) {
        for (int64_t i = 0, index = place.index(axis); i < kept; ++i) out[i * (last + 1) + axis] = index;
      }
      for (int64_t i = 0; i < kept; ++i) out[i * (last + 1) + last] = found[i];
    }
    out += kept * (last + 1), room -= kept;
  }
}

// Copies each item in [begin, end) that the mask keeps, until `out` is full. It has no branch on the mask.
template <class T>
void keep_items(const uint8_t* mask, const void* in, int64_t begin, int64_t end, void* out, int64_t room) {
  for (int64_t i = begin, kept = 0; i < end && kept < room; ++i) {
    static_cast<T*>(out)[kept] = static_cast<const T*>(in)[i], kept += mask[i] != 0;
  }
}

// Fills `count` rows, by calling write(begin, end, first row, rows) for pieces of a mask. Rows that are left are zero.
template <class Write>
void fill_rows(const Call& call, const uint8_t* mask, int64_t size, char* out, int64_t count, int64_t row_bytes,
               const Write& write) {
  const int64_t piece = std::max(kShortestPiece, ceil_div(size, kMostPieces)), pieces = ceil_div(size, piece);
  std::array<int64_t, kMostPieces + 1> starts{};
  call.parallel_each(pieces, 0.3 * piece, [&](int64_t at, int) {
    starts[at + 1] = count_true(mask + at * piece, std::min(piece, size - at * piece));
  });
  std::partial_sum(starts.begin(), starts.end(), starts.begin(),
                   [=](int64_t start, int64_t more) { return std::min(start + more, count); });
  call.parallel_each(pieces, 2.0 * piece, [&](int64_t at, int) {
    if (starts[at] == starts[at + 1]) return;
    write(at * piece, std::min(size, (at + 1) * piece), out + starts[at] * row_bytes, starts[at + 1] - starts[at]);
  });
  std::fill(out + starts.back() * row_bytes, out + count * row_bytes, 0);
}

}  // namespace

Kernel plan_nonzero(const Ints& shape, int64_t count) {
  require(shape.size() <= 32, "nonzero: there are too many axes");
  const int64_t size = product(shape), rank = shape.size();
  Kernel kernel({slot_of<uint8_t>(shape)}, {slot_of<int64_t>({count, rank})});
  if (kernel.has_empty_outputs()) return kernel;
  std::vector<Axis> axes;
  for (const int64_t extent : shape) axes.push_back({extent, 0, 0});
  kernel.body = [=](const Call& call) {
    const uint8_t* mask = call.at<const uint8_t>(0);
    fill_rows(call, mask, size, call.at<char>(1), count, rank * sizeof(int64_t),
              [&](int64_t begin, int64_t end, void* out, int64_t rows) {
                list_coordinates(mask, axes, begin, end, static_cast<int64_t*>(out), rows);
              });
  };
  return kernel;
}

Kernel plan_compress(int64_t item_size, int64_t size, int64_t count) {
  const auto keep = with_item_type(item_size, [](auto item) { return &keep_items<decltype(item)>; });
  Kernel kernel({slot_of(item_size, {size}), slot_of<uint8_t>({size})}, {slot_of(item_size, {count})});
  if (kernel.has_empty_outputs()) return kernel;
  kernel.body = [=](const Call& call) {
    const uint8_t* mask = call.at<const uint8_t>(1);
    fill_rows(call, mask, size, call.at<char>(2), count, item_size,
              [&](int64_t begin, int64_t end, void* out, int64_t rows) {
                keep(mask, call.buffers[0], begin, end, out, rows);
              });
  };
  return kernel;
}

}  // namespace sporo
