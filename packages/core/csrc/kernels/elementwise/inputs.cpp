// Reading broadcast and strided inputs in the order of the output.
#include <cstring>

#include "kernels/elementwise/tile_program.h"

namespace sporo::elementwise {
namespace {

// Rows may be only a few items long, so they are moved in whole pieces that run over into the next row.
constexpr int kPieceBytes = 32;

template <class T>
void gather_rows(const T* in, const T* in_end, const Axis& across, const Axis& along, int64_t rows, int64_t length,
                 simd::Operation fill, T* out) {
  typedef T Half __attribute__((vector_size(kPieceBytes / 2)));
  constexpr int64_t kPiece = kPieceBytes / sizeof(T);
  const int64_t row_stride = across.source, stride = along.source;
  const auto each_row = [&](const auto& copy_row) {
    for (int64_t row = 0; row < rows; ++row) copy_row(in + row * row_stride, out + row * length);
  };
  if (stride == 0 && length > 4 * kPiece) {
    each_row([&](const T* from, T* to) {
      void* const values[] = {const_cast<T*>(from), to};
      fill({fill, 1, {0}, {}}, values, length);
    });
  } else if (stride == 0 && length <= kPiece / 2) {
    each_row([&](const T* from, T* to) {
      const Half copies = Half{} + *from;
      std::memcpy(to, &copies, sizeof copies);
    });
  } else if (stride == 0) {
    each_row([&](const T* from, T* to) {
      const Half copies = Half{} + *from;
      for (const T* end = to + length; to < end; to += kPiece) {
        std::memcpy(to, &copies, sizeof copies);
        std::memcpy(to + kPiece / 2, &copies, sizeof copies);
      }
    });
  } else if (stride != 1) {
    each_row([&](const T* from, T* to) {
      for (int64_t i = 0; i < length; ++i) to[i] = from[i * stride];
    });
  } else if (length > 2 * kPiece || in_end - in - (rows - 1) * row_stride < round_up(length, kPiece)) {
    each_row([&](const T* from, T* to) { std::memcpy(to, from, length * sizeof(T)); });
  } else if (length > kPiece) {
    each_row([](const T* from, T* to) { std::memcpy(to, from, 2 * kPieceBytes); });
  } else {
    each_row([](const T* from, T* to) { std::memcpy(to, from, kPieceBytes); });
  }
}

void gather_rows(const Bytes16* in, const Bytes16*, const Axis& across, const Axis& along, int64_t rows, int64_t length,
                 simd::Operation, Bytes16* out) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < length; ++i) *out++ = in[row * across.source + i * along.source];
  }
}

template <class T>
void* gather(const Input& input, void* data, int64_t start, int64_t count, bool may_stay, void* target) {
  T* in = static_cast<T*>(data);
  T* out = static_cast<T*>(target);
  const int rank = static_cast<int>(input.axes.size()) - 1;
  const Axis &across = input.axes[rank - 1], &along = input.axes[rank];
  Odometer row(input.axes.data(), rank, start / along.size);
  int64_t column = start % along.size;
  if (may_stay && along.source == 1 && column + count <= along.size) return in + row.source + column;
  for (; count > 0; column = 0) {
    const int64_t length = std::min(count, along.size - column);
    const int64_t rows = length == along.size ? std::min(count / length, across.size - row.index(rank - 1)) : 1;
    gather_rows(in + row.source + column * along.source, in + input.span, across, along, rows, length, input.fill, out);
    row.advance(rows);
    out += rows * length;
    count -= rows * length;
  }
  return target;
}

// Gathering along rows would fetch a cache line for each item, where the copy kernel works in blocks.
bool is_large_and_transposed(const std::vector<Axis>& axes) {
  constexpr int64_t kLarge = 2048;
  int64_t count = 1;
  bool has_adjacent_items = false;
  for (const Axis& axis : axes) {
    count *= axis.source ? axis.size : 1;
    has_adjacent_items |= axis.source == 1;
  }
  return count >= kLarge && has_adjacent_items && axes.back().source > 1;
}

Input describe_transposed(int buffer, int item_size, const Ints& shape, const Ints& strides) {
  Ints own_shape = shape;
  for (size_t i = 0; i < shape.size(); ++i) own_shape[i] = strides[i] ? shape[i] : 1;
  Ints ordered = dense_strides(own_shape);
  Kernel copy = plan_copy(item_size, 1, product(own_shape), {{0, own_shape, 0, strides, 0, ordered}});
  for (size_t i = 0; i < shape.size(); ++i) ordered[i] = strides[i] ? ordered[i] : 0;
  Input input = describe_input(buffer, item_size, shape, ordered);
  input.transposition = std::move(copy);
  return input;
}

}  // namespace

Input describe_input(int buffer, int item_size, const Ints& shape, const Ints& strides) {
  Input input{};
  input.buffer = buffer;
  input.item_size = item_size;
  input.span = span_of(shape, strides);
  input.kind = Input::Kind::dense;
  if (input.span == 0) return input;

  input.axes = merge_axes(zip_axes(shape, strides, Ints(shape.size(), 0)));
  if (is_large_and_transposed(input.axes)) return describe_transposed(buffer, item_size, shape, strides);
  const Axis outer = input.axes.front();
  input.period = product(shape) / outer.size;
  if (input.axes.size() == 1) {
    if (outer.source != 1) input.kind = outer.source == 0 ? Input::Kind::scalar : Input::Kind::strided;
    input.axes.insert(input.axes.begin(), {1, 0, 0});
  } else {
    input.kind = outer.source == 0 && input.period <= kMaxPeriod ? Input::Kind::periodic : Input::Kind::strided;
  }
  input.fill = move_operation("fill", item_size);
  input.gather = with_item_type(item_size, [](auto item) -> Input::Gather { return gather<decltype(item)>; });
  return input;
}

}  // namespace sporo::elementwise
