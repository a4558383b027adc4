#include "kernels/sequel.h"

namespace sporo {

Sequel::Sequel(Kernel& kernel, const SequelStep& step, const FloatFormat& format, int64_t rows, int64_t columns)
    : format_(format), rows_(rows), columns_(columns), operand_(kernel.input_count) {
  const auto& [name, keeps_result, epsilon] = step;
  const Slot result = format.slot({rows, columns});
  const bool centres = name == "layer_norm", is_norm = centres || name == "rms_norm";
  operation_ = find_operation(simd::routines().activations, name, DType::float32);
  if (!operation_ && !is_norm) refuse("a product cannot be followed by \"" + name + "\"");
  require(!is_norm || columns > 0, "layer_norm: a row must not be empty");
  if (operation_ && operation_->arity == 2) kernel.add_input(result);
  for (int i = 0; is_norm && i < 2; ++i) kernel.add_input(slot_of<float>({columns}));
  result_ = kernel.input_count, output_ = result_ + keeps_result;
  if (keeps_result) kernel.slots.push_back(result);
  if (is_norm) kernel.slots.insert(kernel.slots.end(), 2, slot_of<float>({rows}));
  if (is_norm) norm_ = RowNorm(kernel, format, columns, epsilon, centres, {result_, operand_, output_});
}

void Sequel::run(const Call& call, const Piece& piece, int thread) const {
  const int64_t first_row = piece.first / columns_;
  norm_ ? norm_->run(call, first_row, first_row + piece.rows, thread) : activate(call, piece);
}

void Sequel::run_on_all(const Call& call) const {
  call.parallel_for((operation_ || norm_) && columns_ ? rows_ : 0, 50.0 + columns_,
                    [&](int64_t begin, int64_t end, int thread) {
                      run(call, {begin * columns_, end - begin, columns_, columns_}, thread);
                    });
}

// An operation works on whole blocks, so it runs in place only on those of float32.
void Sequel::activate(const Call& call, const Piece& whole) const {
  constexpr int64_t kBlock = simd::kBlockBytes / sizeof(float), kMost = 1024;
  const simd::Step step{operation_->operation, 2, {0, 1}, {1, 1}};
  const bool is_dense = whole.width == whole.stride;
  const int64_t rows = is_dense ? 1 : whole.rows, width = is_dense ? whole.rows * whole.width : whole.width;
  alignas(64) float room[2][kMost];
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < width; column += kMost) {
      const int64_t count = std::min(kMost, width - column);
      const Piece piece{whole.first + row * whole.stride + column, 1, count, count};
      const bool is_in_place = !format_.is_half() && count % kBlock == 0;
      void* values[] = {nullptr, nullptr, is_in_place ? format_.at(call.buffers[output_], piece.first) : room[0]};
      for (int i = 0; i < operation_->arity; ++i) {
        const float* items = format_.read(call.buffers[i ? operand_ : result_], piece, room[i]);
        if (!is_in_place && items != room[i]) std::copy_n(items, count, room[i]);
        std::fill(room[i] + count, room[i] + round_up(count, kBlock), 0.f);
        values[i] = is_in_place ? const_cast<float*>(items) : room[i];
      }
      step.operation(step, values, count);
      if (!is_in_place) format_.store(call.buffers[output_], piece, room[0], count);
    }
  }
}

}  // namespace sporo
