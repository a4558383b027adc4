#include <atomic>

#include "kernels/indices.h"
#include "kernels/sweep.h"
#include "simd/dispatch.h"

namespace sporo {
namespace {

using simd::kNoPosition;

Kernel plan_pool(const Sweep& sweep, int64_t channels, bool max) {
  const simd::Routines& routines = simd::routines();
  const Slot out = slot_of<float>({sweep.target_pixels(), channels});
  Kernel kernel({slot_of<float>({sweep.source_pixels(), channels})}, std::vector<Slot>(1 + max, out));
  if (kernel.has_empty_outputs()) return kernel;
  const Part<int64_t> table(kernel.thread_scratch, {sweep.most_taps_inside()});
  const double cycles = (8 + 2.0 * sweep.most_taps_inside()) * ceil_div(channels, routines.lanes);
  // No box spans two images, since positions count from the start of one.
  const int64_t image_pixels = sweep.target_pixels() / sweep.target_sizes()[0];
  const Boxes boxes(sweep.target_sizes(), std::min(image_pixels, static_cast<int64_t>(20000 / cycles)));
  kernel.body = [=, pool = max ? routines.max_pool : routines.sum_pool](const Call& call) {
    call.parallel_each(boxes.count(), cycles * sweep.target_pixels() / boxes.count(), [&](int64_t index, int thread) {
      const Box box = boxes[index];
      const int64_t image = box.begin[0] * sweep.source_image_pixels();
      int64_t* taps = table.in(call.local<char>(thread));
      sweep.for_each_patch(box, [&](const Patch& patch) {
        int64_t tap_count = 0;
        patch.for_each_tap([&](int64_t distance, int64_t) { taps[tap_count++] = distance; });
        const int axis = patch.line_axis();
        const Run& line = patch.runs[axis];
        patch.for_each_line(axis, [&](int64_t source, int64_t target) {
          pool({call.at<const float>(0) + image * channels, call.at<float>(1) + target * channels,
                max ? call.at<int32_t>(2) + target * channels : nullptr, taps, tap_count, channels, source - image,
                line.count, line.source_step, line.target_step});
        });
      });
    });
  };
  return kernel;
}

// Scatters `width` channels of one image. Returns false at a position that is neither inside it nor kNoPosition.
bool scatter(const float* grad, const int32_t* positions, int64_t channels, int64_t width, int64_t input_size,
             int64_t output_size, float* out) {
  if (width == channels) std::fill_n(out, input_size * channels, 0.f);
  for (int64_t pixel = 0; width < channels && pixel < input_size; ++pixel)
    std::fill_n(out + pixel * channels, width, 0.f);
  for (int64_t pixel = 0; pixel < output_size; ++pixel, grad += channels, positions += channels) {
    for (int64_t channel = 0; channel < width; ++channel) {
      const int64_t position = positions[channel];
      if (static_cast<uint64_t>(position) < static_cast<uint64_t>(input_size)) {
        out[position * channels + channel] += grad[channel];
      } else if (position != kNoPosition) {
        return false;
      }
    }
  }
  return true;
}

}  // namespace

Kernel plan_max_pool(int64_t batch, int64_t channels, const Window& window) {
  const Sweep sweep(batch, window, Sweep::Direction::forward);
  require(sweep.source_image_pixels() <= INT32_MAX, "max_pool: the input map is too large for int32 positions");
  return plan_pool(sweep, channels, /*max=*/true);
}

Kernel plan_sum_pool(int64_t batch, int64_t channels, const Window& window) {
  return plan_pool({batch, window, Sweep::Direction::forward}, channels, /*max=*/false);
}

Kernel plan_sum_pool_grad(int64_t batch, int64_t channels, const Window& window) {
  return plan_pool({batch, window, Sweep::Direction::backward}, channels, /*max=*/false);
}

Kernel plan_max_pool_grad(int64_t batch, int64_t channels, int64_t input_size, int64_t output_size) {
  constexpr int64_t kWidth = 64;  // channels that one task owns
  const Slot grad = slot_of<float>({batch, output_size, channels});
  Kernel kernel({grad, grad}, {slot_of<float>({batch, input_size, channels})});
  kernel.can_fail = true;
  if (kernel.has_empty_outputs()) return kernel;
  kernel.body = [=](const Call& call) {
    const int32_t* positions = call.at<const int32_t>(1);
    const int64_t strips = ceil_div(channels, kWidth);
    std::atomic<bool> failed{false};
    call.parallel_each(batch * strips, std::min(kWidth, channels) * (2.0 * output_size + input_size / 4.0),
                       [&](int64_t task, int) {
                         const int64_t image = task / strips, channel = task % strips * kWidth,
                                       offset = image * output_size * channels + channel;
                         if (!scatter(call.at<const float>(0) + offset, positions + offset, channels,
                                      std::min(kWidth, channels - channel), input_size, output_size,
                                      call.at<float>(2) + image * input_size * channels + channel)) {
                           failed = true;
                         }
                       });
    for (int64_t i = 0; failed && i < batch * output_size * channels; ++i) {
      if (positions[i] < kNoPosition || positions[i] >= input_size)
        outside_range("position", positions[i], 0, input_size);
    }
  };
  return kernel;
}

}  // namespace sporo
