// Inner loops that combine the rows of a matrix, a vector of columns at a time. Plain data only, as in routines.h.
#pragma once

#include <stdint.h>

namespace sporo::simd {

constexpr int64_t kMaxSoftmaxColumns = 1024;

// Forward, `x` holds the logits. Backward, it holds the gradient of the result `y`. `out` may be `x`.
struct SoftmaxColumns {
  const float *x, *y;
  float* out;
  int64_t rows, width, stride;
  bool log;
};

struct Tap {
  int32_t row;
  float weight;
};

// Dense row j of `out` is the weighted sum of the rows of `in` that the taps from starts[j] to starts[j + 1] name.
struct BlendedRows {
  const float* in;
  float* out;
  const int64_t* starts;
  const Tap* taps;
  int64_t count, width;
};

// Points in one image, whose rows are pixels. Their positions along each axis count pixels.
struct Points {
  const float* positions[3];
  int32_t sizes[3];
  int rank;
  int64_t count, channels;
};

constexpr float kNever = -1e30f;  // stands for log(0), whose gradient would not be finite

// One step of CTC's recurrence for one sequence. Both arrays have room for whole vectors.
struct AlignmentStep {
  const float* before;    // the variables of the last step. The two items in front of it are kNever
  const float* may_skip;  // 0 or 1
  int64_t width;
};

struct ColumnLoops {
  void (*softmax)(const SoftmaxColumns&);
  void (*softmax_grad)(const SoftmaxColumns&);
  void (*blend)(const BlendedRows&);
  void (*sample)(const Points&, const float* image, float* out);
  void (*sample_grad)(const Points&, const float* grad, int64_t width, float* image);  // adds to `width` channels
  void (*sample_slopes)(const Points&, const float* grad, const float* image, float* const* slopes);
  void (*align)(const AlignmentStep&, const float* emitted, float* after);
  // Divides each place's gradient among staying, moving and skipping: three rows that are `stride` apart.
  void (*align_grad)(const AlignmentStep&, const float* grad, float* shares, int64_t stride);
};

}  // namespace sporo::simd
