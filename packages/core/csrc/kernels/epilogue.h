// What a kernel does to each result before it stores it.
#pragma once

#include <cmath>

#include "kernels/kernels.h"
#include "simd/routines.h"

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
  if (epilogue.residual) epilogue.residual += item;
  return epilogue;
}

class Epilogue {
 public:
  // Adds its operands to the inputs of a kernel whose first output has `channels` columns.
  Epilogue(Kernel& kernel, const EpilogueSteps& steps, int64_t channels)
      : channels_(channels), activation_(parse_activation(std::get<3>(steps))) {
    const Slot row = slot_of<float>({channels});
    if (std::get<0>(steps)) bias_ = kernel.add_input(row);
    if (std::get<1>(steps)) {
      epsilon_ = static_cast<float>(*std::get<1>(steps));
      norm_ = kernel.add_input(row);
      for (int i = 0; i < 3; ++i) kernel.add_input(row);
      scale_ = {kernel.shared_scratch, {channels}};
    }
    if (std::get<2>(steps)) residual_ = kernel.add_input(kernel.slots[kernel.input_count]);
    output_ = kernel.input_count;
  }

  float* output(const Call& call) const { return call.at<float>(output_); }

  // Once in each run, on the calling thread.
  simd::Epilogue prepare(const Call& call) const {
    const auto operand = [&](std::optional<size_t> first, size_t index = 0) {
      return first ? call.at<const float>(*first + index) : nullptr;
    };
    float* scale = norm_ ? scale_.in(call.shared_scratch) : nullptr;
    const float *variance = operand(norm_, 1), *weight = operand(norm_, 2);
    for (int64_t i = 0; scale && i < channels_; ++i) scale[i] = weight[i] * inverse_deviation(variance[i], epsilon_);
    return {operand(bias_), operand(norm_), scale, operand(norm_, 3), operand(residual_), activation_};
  }

  bool has_norm_or_residual() const { return norm_ || residual_; }
  bool is_empty() const { return !bias_ && !norm_ && !residual_ && activation_ == simd::Activation::none; }

  // Finishes some items of the output where they lie, for kernels that could not do it sooner.
  void apply(const Call& call, const simd::Epilogue& steps, int64_t begin, int64_t end) const {
    float* out = output(call);
    for (int64_t i = begin, j = begin % channels_; i < end; ++i, j = j + 1 == channels_ ? 0 : j + 1) {
      float value = steps.bias ? out[i] + steps.bias[j] : out[i];
      if (steps.scale) value = (value - steps.mean[j]) * steps.scale[j] + steps.shift[j];
      if (steps.residual) value += steps.residual[i];
      if (activation_ != simd::Activation::none && value <= 0) value = 0;
      out[i] = activation_ == simd::Activation::relu6 && value > 6 ? 6 : value;
    }
  }

  // The body of a product whose sums are empty.
  auto of_zeros(int64_t rows) const {
    return [*this, rows](const Call& call) {
      std::fill_n(output(call), rows * channels_, 0.f);
      apply(call, prepare(call), 0, rows * channels_);
    };
  }

 private:
  int64_t channels_;
  simd::Activation activation_;
  std::optional<size_t> bias_, norm_, residual_;  // the positions of their first operands
  size_t output_;
  float epsilon_ = 0;
  Part<float> scale_;
};

}  // namespace sporo
