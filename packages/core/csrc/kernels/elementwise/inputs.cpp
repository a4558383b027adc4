// Reading broadcast and strided inputs in the order of the output.
#include <cstring>

#include "kernels/elementwise/tile_program.h"

namespace sporo::elementwise {
namespace {

// Rows may be only a few items long, so they are moved in whole pieces that run over into the next row.
constexpr int kPieceBytes = 32;

template <class T>
void gather_rows(const T* in, const T* in_end, const Axis& across, const Axis& along, int64_t rows, int64_t length,
                 T* out) {
  constexpr int64_t kPiece = kPieceBytes / sizeof(T);
  const int64_t row_stride = across.source, stride = along.source;
  const auto each_row = [&](const auto& copy_row) {
    for (int64_t row = 0; row < rows; ++row) copy_row(in + row * row_stride, out + row * length);
  };
  if (stride == 0) {
    each_row([&](const T* from, T* to) {
      typedef T Half __attribute__((vector_size(kPieceBytes / 2)));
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

template <class T>
void gather(const Input& input, const void* data, int64_t start, int64_t count, void* target) {
  const T* in = static_cast<const T*>(data);
  T* out = static_cast<T*>(target);
  const int rank = static_cast<int>(input.axes.size()) - 1;
  const Axis &across = input.axes[rank - 1], &along = input.axes[rank];
  Odometer row(input.axes.data(), rank, start / along.size);
  for (int64_t column = start % along.size; count > 0; column = 0) {
    const int64_t length = std::min(count, along.size - column);
    const int64_t rows = length == along.size ? std::min(count / length, across.size - row.index(rank - 1)) : 1;
    gather_rows(in + row.source + column * along.source, in + input.span, across, along, rows, length, out);
    row.advance(rows);
    out += rows * length;
    count -= rows * length;
  }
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
  const Axis outer = input.axes.front();
  input.period = product(shape) / outer.size;
  if (input.axes.size() == 1) {
    if (outer.source != 1) input.kind = outer.source == 0 ? Input::Kind::scalar : Input::Kind::strided;
    input.axes.insert(input.axes.begin(), {1, 0, 0});
  } else {
    input.kind = outer.source == 0 && input.period <= kMaxPeriod ? Input::Kind::periodic : Input::Kind::strided;
  }
  input.gather = item_size == 1   ? gather<uint8_t>
                 : item_size == 2 ? gather<uint16_t>
                 : item_size == 4 ? gather<uint32_t>
                                  : gather<uint64_t>;
  return input;
}

}  // namespace sporo::elementwise
