// Reading broadcast and strided inputs in the order of the output.
#include <cstring>

#include "kernels/elementwise/tile_program.h"
#include "simd/dispatch.h"

namespace sporo::elementwise {
namespace {

// Rows may be only a few items long, so they are moved in whole pieces that run over into the next row.
constexpr int kPieceBytes = 32;

template <class T>
void gather_rows(const Input& input, const T* in, const T* in_end, int64_t rows, int64_t length, T* out) {
  typedef T Half __attribute__((vector_size(kPieceBytes / 2)));
  constexpr int64_t kPiece = kPieceBytes / sizeof(T);
  const int64_t row_stride = input.axes.end()[-2].source, stride = input.axes.back().source;
  const auto each_row = [&](const auto& copy_row) {
    for (int64_t row = 0; row < rows; ++row) copy_row(in + row * row_stride, out + row * length);
  };
  if (stride == 0 ? length > 4 * kPiece : stride != 1) {
    input.move({in, out, sizeof(T), rows, length, row_stride, stride, length, 1, false});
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
  } else if (length > 2 * kPiece || in_end - in - (rows - 1) * row_stride < round_up(length, kPiece)) {
    each_row([&](const T* from, T* to) { std::memcpy(to, from, length * sizeof(T)); });
  } else if (length > kPiece) {
    each_row([](const T* from, T* to) { std::memcpy(to, from, 2 * kPieceBytes); });
  } else {
    each_row([](const T* from, T* to) { std::memcpy(to, from, kPieceBytes); });
  }
}

void gather_rows(const Input& input, const Bytes16* in, const Bytes16*, int64_t rows, int64_t length, Bytes16* out) {
  input.move(
      {in, out, sizeof *in, rows, length, input.axes.end()[-2].source, input.axes.back().source, length, 1, false});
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
    gather_rows(input, in + row.source + column * along.source, in + input.span, rows, length, out);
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
  input.preparation = std::move(copy);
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
  input.move = simd::routines().move;
  set_item_size(input, item_size);
  return input;
}

void set_item_size(Input& input, int item_size) {
  input.item_size = item_size;
  input.gather = with_item_type(item_size, [](auto item) -> Input::Gather { return gather<decltype(item)>; });
}

void plan_rows(TileProgram& program, const std::vector<const simd::NamedOperation*>& forms) {
  constexpr int64_t kFewestItems = 256;  // of a tile, which ends where an input's rows stop being evenly spaced
  std::vector<Input*> candidates(program.item_sizes.size());  // by value
  for (Input& input : program.inputs) {
    if (input.kind != Input::Kind::strided && input.kind != Input::Kind::periodic) continue;
    const Axis &across = input.axes.end()[-2], &along = input.axes.back();
    const bool has_rows = along.source <= 1 && along.size * input.item_size >= simd::kShortestRowBytes;
    if (along.source >= 0 && has_rows && across.size * along.size >= kFewestItems) candidates[input.value] = &input;
  }
  for (size_t position = 0; position < forms.size(); ++position) {
    const simd::Step& step = program.body[position];
    const simd::NamedOperation* form = forms[position];
    if (form && form->on_rows && form->operation == step.operation) continue;
    for (int i = 0; i < (form ? form->arity : 1); ++i) candidates[step.arguments[i]] = nullptr;
  }
  int64_t row = kMaxSize, shortest = 0;
  for (Input* input : candidates) {
    if (input && input->kind == Input::Kind::strided) row = std::min(row, input->axes.back().size);
  }
  for (Input*& input : candidates) {
    if (input && input->axes.back().size < row) input = nullptr;  // it is periodic, and is laid out only once
    if (input) shortest = std::max(shortest, simd::kShortestRowBytes / input->item_size);
  }
  if (row == kMaxSize || row < shortest) return;

  program.row = row, program.shortest_row = shortest;
  program.row_steps.resize(forms.size());
  for (size_t position = 0; position < forms.size(); ++position) {
    const simd::Step& step = program.body[position];
    simd::RowStep& row_step = program.row_steps[position];
    row_step.result = step.result;
    for (int i = 0; forms[position] && i < forms[position]->arity; ++i) {
      row_step.arguments[i] = step.arguments[i];
      row_step.moves[i] = step.moves[i], row_step.row_strides[i] = step.moves[i] * program.row;
      Input* input = candidates[step.arguments[i]];
      if (!input) continue;
      const Axis &across = input->axes.end()[-2], &along = input->axes.back();
      input->kind = Input::Kind::strided, input->is_by_rows = true;
      row_step.operation = forms[position]->on_rows;
      row_step.moves[i] = along.source;
      row_step.row_strides[i] = along.size == program.row ? across.source : along.source * program.row;
    }
  }
}

}  // namespace sporo::elementwise
