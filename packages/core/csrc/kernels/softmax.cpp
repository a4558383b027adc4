// Softmax and cross-entropy. The largest logit is always subtracted first and on its own: adding log(sum) to a huge
// one would round the logarithm away.
#include <cmath>

#include "kernels/indices.h"
#include "kernels/kernels.h"
#include "simd/dispatch.h"

namespace sporo {
namespace {

constexpr int64_t kIgnored = -1;

double row_cycles(int64_t width) { return 100 + 3.0 * width; }

// Returns a checked copy, which no other thread can change.
const int64_t* check_labels(const Call& call, size_t position, int64_t rows, int64_t classes,
                            std::optional<int64_t> ignore_index) {
  int64_t* checked = call.shared<int64_t>();
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t label = call.at<const int64_t>(position)[row];
    if (label != ignore_index && (label < 0 || label >= classes)) outside_range("label", label, 0, classes);
    checked[row] = label == ignore_index ? kIgnored : label;
  }
  return checked;
}

}  // namespace

Kernel plan_softmax(int64_t rows, int64_t width, bool log) {
  Kernel kernel({slot_of<float>({rows, width})}, {slot_of<float>({rows, width})});
  if (kernel.has_empty_outputs()) return kernel;
  kernel.body = [=, &routines = simd::routines()](const Call& call) {
    call.parallel_each(rows, row_cycles(width), [&](int64_t row, int) {
      const float* in = call.at<const float>(0) + row * width;
      float* out = call.at<float>(1) + row * width;
      const auto [max, sum] = routines.exponentials(in, width, log ? nullptr : out);
      if (log) {
        routines.shift_and_scale(in, width, max, 1, std::log(sum), out);
      } else {
        routines.shift_and_scale(out, width, 0, 1 / sum, 0, out);
      }
    });
  };
  return kernel;
}

Kernel plan_softmax_grad(int64_t rows, int64_t width, bool log) {
  const Slot all = slot_of<float>({rows, width});
  Kernel kernel({all, all}, {all});
  if (kernel.has_empty_outputs()) return kernel;
  kernel.body = [=, &routines = simd::routines()](const Call& call) {
    call.parallel_each(rows, row_cycles(width) / 2, [&](int64_t row, int) {
      routines.softmax_grad(call.at<const float>(0) + row * width, call.at<const float>(1) + row * width, width, log,
                            call.at<float>(2) + row * width);
    });
  };
  return kernel;
}

Kernel plan_cross_entropy(int64_t rows, int64_t classes, std::optional<int64_t> ignore_index) {
  Kernel kernel({slot_of<float>({rows, classes}), slot_of<int64_t>({rows})}, {slot_of<float>({rows})});
  kernel.can_fail = true;
  kernel.shared_scratch = slot_of<int64_t>({rows}).bytes;
  kernel.body = [=, &routines = simd::routines()](const Call& call) {
    const int64_t* labels = check_labels(call, 1, rows, classes, ignore_index);
    call.parallel_each(rows, row_cycles(classes), [&](int64_t row, int) {
      const float* logits = call.at<const float>(0) + row * classes;
      float& loss = call.at<float>(2)[row];
      if (labels[row] == kIgnored) return void(loss = 0);
      const auto [max, sum] = routines.exponentials(logits, classes, nullptr);
      loss = std::log(sum) - (double{logits[labels[row]]} - max);
    });
  };
  return kernel;
}

Kernel plan_cross_entropy_grad(int64_t rows, int64_t classes, std::optional<int64_t> ignore_index) {
  const Slot logits = slot_of<float>({rows, classes});
  Kernel kernel({slot_of<float>({rows}), logits, slot_of<int64_t>({rows})}, {logits});
  kernel.can_fail = true;
  kernel.shared_scratch = slot_of<int64_t>({rows}).bytes;
  kernel.body = [=, &routines = simd::routines()](const Call& call) {
    const int64_t* labels = check_labels(call, 2, rows, classes, ignore_index);
    call.parallel_each(rows, row_cycles(classes), [&](int64_t row, int) {
      float* out = call.at<float>(3) + row * classes;
      if (labels[row] == kIgnored) return void(std::fill_n(out, classes, 0.f));
      const float grad = call.at<const float>(0)[row];
      const double sum = routines.exponentials(call.at<const float>(1) + row * classes, classes, out).sum;
      const float at_label = grad * (out[labels[row]] / sum - 1);
      routines.shift_and_scale(out, classes, 0, grad / sum, 0, out);
      out[labels[row]] = at_label;
    });
  };
  return kernel;
}

}  // namespace sporo
