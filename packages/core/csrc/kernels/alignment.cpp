// The recurrence of connectionist temporal classification. Tables are (steps, batch, width), and a thread takes a
// sequence through all its steps.
#include "kernels/kernels.h"
#include "simd/dispatch.h"

namespace sporo {
namespace {

using simd::kNever;

constexpr int64_t kMargin = 16;  // items around a row in scratch memory, so that whole vectors can be read

class Sequences {
 public:
  Sequences(Kernel& kernel, int64_t steps, int64_t batch, int64_t width)
      : steps_(steps),
        batch_(batch),
        width_(width),
        options_(kernel.input_count - 2),
        before_(kernel.thread_scratch, {width + 2 * kMargin}),
        may_skip_(kernel.thread_scratch, {width + kMargin}) {}

  // Calls visit(offset of its first row, its length, its first step, that step's variables, thread) for each sequence.
  template <class Visit>
  void for_each(const Call& call, const Visit& visit) const {
    call.parallel_each(batch_, steps_ * (100 + 6.0 * width_), [&](int64_t sequence, int thread) {
      float *before = before_.in(call.local<char>(thread)), *may_skip = may_skip_.in(call.local<char>(thread));
      std::fill_n(before, width_ + 2 * kMargin, kNever);
      before += kMargin, before[0] = 0;
      std::fill_n(std::copy_n(call.at<const uint8_t>(options_) + sequence * width_, width_, may_skip), kMargin, 0.f);
      const int64_t length = std::clamp<int64_t>(call.at<const int64_t>(options_ + 1)[sequence], 0, steps_);
      visit(sequence * width_, length, simd::AlignmentStep{before, may_skip, width_}, before, thread);
    });
  }

 private:
  int64_t steps_, batch_, width_;
  size_t options_;
  Part<float> before_, may_skip_;
};

}  // namespace

Kernel plan_alignment(int64_t steps, int64_t batch, int64_t width) {
  const Slot table = slot_of<float>({steps, batch, width});
  Kernel kernel({table, slot_of<uint8_t>({batch, width}), slot_of<int64_t>({batch})}, {table});
  if (kernel.has_empty_outputs()) return kernel;
  const Sequences sequences(kernel, steps, batch, width);
  kernel.body = [=, align = simd::routines().columns.align](const Call& call) {
    sequences.for_each(call, [&](int64_t at, int64_t length, const auto& step, float* before, int) {
      for (int64_t t = 0; t < steps; ++t, at += batch * width) {
        float* after = call.at<float>(3) + at;
        if (t < length) {
          align(step, call.at<const float>(0) + at, after);
          std::copy_n(after, width, before);
        } else {
          std::copy_n(before, width, after);
        }
      }
    });
  };
  return kernel;
}

Kernel plan_alignment_grad(int64_t steps, int64_t batch, int64_t width) {
  const Slot table = slot_of<float>({steps, batch, width});
  Kernel kernel({table, table, slot_of<uint8_t>({batch, width}), slot_of<int64_t>({batch})}, {table});
  if (kernel.has_empty_outputs()) return kernel;
  const Sequences sequences(kernel, steps, batch, width);
  const int64_t stride = width + 2, row = batch * width;
  const Part<float> room(kernel.thread_scratch, {3, stride});
  kernel.body = [=, align_grad = simd::routines().columns.align_grad](const Call& call) {
    sequences.for_each(call, [&](int64_t first, int64_t length, const auto& step, float* before, int thread) {
      float* shares = room.in(call.local<char>(thread));
      std::fill_n(shares, 3 * stride, 0.f);
      for (int64_t t = steps - 1, at = first + t * row; t >= 0; --t, at -= row) {
        const float* given = call.at<const float>(0) + at;
        float* grad = call.at<float>(4) + at;
        for (int64_t j = 0; j < width; ++j) {
          grad[j] = given[j] + (shares[j] + shares[stride + j + 1] + shares[2 * stride + j + 2]);
        }
        if (t >= length) {  // the variables stood still
          std::copy_n(grad, width, shares);
          std::fill_n(grad, width, 0.f);
        } else if (t > 0) {
          std::copy_n(call.at<const float>(1) + at - row, width, before);
          align_grad(step, grad, shares, stride);
        }
      }
    });
  };
  return kernel;
}

}  // namespace sporo
