// What a kernel does to each result before it stores it.
#pragma once

#include <cmath>

#include "kernels/float_format.h"
#include "kernels/kernels.h"
#include "kernels/sequel.h"

namespace sporo {

inline simd::Activation parse_activation(const std::optional<std::string>& name) {
  if (!name) return simd::Activation::none;
  if (name != "relu" && name != "relu6") refuse("an activation is \"relu\", \"relu6\" or None, not \"" + *name + "\"");
  return name == "relu" ? simd::Activation::relu : simd::Activation::relu6;
}

inline float inverse_deviation(float variance, float epsilon) { return 1 / std::sqrt(variance + epsilon); }

// The same epilogue for the part of the result that starts at this column and this item.
inline simd::Epilogue moved(simd::Epilogue epilogue, int64_t column, int64_t item) {
  if (epilogue.bias) epilogue.bias += column;
  if (epilogue.scale) epilogue.mean += column, epilogue.scale += column, epilogue.shift += column;
  if (epilogue.residual)
    epilogue.residual = static_cast<const char*>(epilogue.residual) + item * info(epilogue.type).item_size;
  return epilogue;
}

class Epilogue {
 public:
  // Adds its operands to the inputs of a kernel whose first output has `channels` columns. The bias and the residual
  // have that output's format.
  Epilogue(Kernel& kernel, const EpilogueSteps& steps, int64_t channels, const FloatFormat& format = FloatFormat())
      : format_(format), channels_(channels), activation_(parse_activation(std::get<3>(steps))) {
    const Slot row = slot_of<float>({channels});
    if (std::get<0>(steps)) {
      bias_ = kernel.add_input(format.slot({channels}));
      if (format.is_half()) wide_bias_ = {kernel.shared_scratch, {channels}};
    }
    if (std::get<1>(steps)) {
      epsilon_ = static_cast<float>(*std::get<1>(steps));
      norm_ = kernel.add_input(row);
      for (int i = 0; i < 3; ++i) kernel.add_input(row);
      scale_ = {kernel.shared_scratch, {channels}};
    }
    if (std::get<2>(steps)) residual_ = kernel.add_input(kernel.slots[kernel.input_count]);
    output_ = kernel.input_count;
  }

  void follow_with(Kernel& kernel, const SequelStep& step, int64_t rows) {
    sequel_ = {kernel, step, format_, rows, channels_};
    output_ = kernel.input_count;
  }

  const Sequel& sequel() const { return sequel_; }
  const FloatFormat& format() const { return format_; }
  void* output(const Call& call, int64_t item = 0) const { return format_.at(call.buffers[output_], item); }

  // Once in each run, on the calling thread.
  simd::Epilogue prepare(const Call& call) const {
    const auto operand = [&](std::optional<size_t> first, size_t index = 0) {
      return first ? call.at<const float>(*first + index) : nullptr;
    };
    float* scale = norm_ ? scale_.in(call.shared_scratch) : nullptr;
    const float *variance = operand(norm_, 1), *weight = operand(norm_, 2);
    for (int64_t i = 0; scale && i < channels_; ++i) scale[i] = weight[i] * inverse_deviation(variance[i], epsilon_);
    const Piece row{0, 1, channels_, channels_};
    const float* bias = bias_ ? format_.read(call.buffers[*bias_], row, wide_bias_.in(call.shared_scratch)) : nullptr;
    const void* residual = residual_ ? call.buffers[*residual_] : nullptr;
    return {bias, operand(norm_), scale, operand(norm_, 3), residual, activation_, format_.type()};
  }

  bool has_norm_or_residual() const { return norm_ || residual_; }
  bool is_empty() const { return !bias_ && !norm_ && !residual_ && activation_ == simd::Activation::none; }

  // Finishes and stores a piece of the output, from sums in rows that are `stride` apart. They may be the output
  // itself.
  void finish(const Call& call, const simd::Epilogue& steps, const Piece& piece, const float* sums,
              int64_t stride) const {
    const int64_t column = piece.first % channels_, item = piece.first - column;
    routines_.finish(moved(steps, 0, item),
                     {sums, stride, piece.rows, piece.width, output(call, item), nullptr, piece.stride, column});
  }

  // The same for a range of a float32 output that holds the sums.
  void finish_in_place(const Call& call, const simd::Epilogue& steps, int64_t begin, int64_t end) const {
    for (Piece piece; begin < end; begin += piece.rows * piece.width) {
      const int64_t width = std::min(end - begin, channels_ - begin % channels_);
      piece = {begin, width == channels_ ? (end - begin) / channels_ : 1, width, channels_};
      finish(call, steps, piece, call.at<const float>(output_) + begin, channels_);
    }
  }

  // The body of a product whose sums are empty.
  auto of_zeros(int64_t rows) const {
    return [*this, rows](const Call& call) {
      constexpr int64_t kWidth = 256;
      const float zeros[kWidth] = {};
      const simd::Epilogue steps = prepare(call);
      for (int64_t column = 0; column < channels_; column += kWidth) {
        finish(call, steps, {column, rows, std::min(kWidth, channels_ - column), channels_}, zeros, 0);
      }
      sequel_.run_on_all(call);
    };
  }

 private:
  const simd::Routines& routines_ = simd::routines();
  FloatFormat format_;
  Sequel sequel_;
  int64_t channels_;
  simd::Activation activation_;
  std::optional<size_t> bias_, norm_, residual_;  // the positions of their first operands
  size_t output_;
  float epsilon_ = 0;
  Part<float> scale_, wide_bias_;
};

}  // namespace sporo
