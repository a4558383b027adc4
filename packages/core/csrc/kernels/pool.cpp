#include <atomic>

#include "kernels/float_format.h"
#include "kernels/indices.h"
#include "kernels/sweep.h"
#include "simd/dispatch.h"

namespace sporo {
namespace {

using simd::kNoPosition;

Kernel plan_pool(const Sweep& sweep, int64_t channels, bool max, const std::string& dtype) {
  const simd::Routines& routines = simd::routines();
  const FloatFormat format(dtype);
  std::vector<Slot> outputs{format.slot({sweep.target_pixels(), channels})};
  if (max) outputs.push_back(slot_of<int32_t>({sweep.target_pixels(), channels}));
  Kernel kernel({format.slot({sweep.source_pixels(), channels})}, outputs);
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
          pool({format.at(call.buffers[0], image * channels), format.at(call.buffers[1], target * channels),
                format.type(), max ? call.at<int32_t>(2) + target * channels : nullptr, taps, tap_count, channels,
                source - image, line.count, line.source_step, line.target_step});
        });
      });
    });
  };
  return kernel;
}

// Scatters some channels of some pixels into an image of `size` pixels. Each array has its own stride between pixels.
// Returns false at a position that is neither inside the image nor kNoPosition.
bool scatter(const float* grad, int64_t grad_stride, const int32_t* positions, const Piece& piece, float* out,
             int64_t out_stride, int64_t size) {
  positions += piece.first;
  for (int64_t pixel = 0; pixel < piece.rows; ++pixel, grad += grad_stride, positions += piece.stride) {
    for (int64_t channel = 0; channel < piece.width; ++channel) {
      const int64_t position = positions[channel];
      if (static_cast<uint64_t>(position) < static_cast<uint64_t>(size)) {
        out[position * out_stride + channel] += grad[channel];
      } else if (position != kNoPosition) {
        return false;
      }
    }
  }
  return true;
}

}  // namespace

Kernel plan_max_pool(int64_t batch, int64_t channels, const Window& window, const std::string& dtype) {
  const Sweep sweep(batch, window, Sweep::Direction::forward);
  require(sweep.source_image_pixels() <= INT32_MAX, "max_pool: the input map is too large for int32 positions");
  return plan_pool(sweep, channels, /*max=*/true, dtype);
}

Kernel plan_sum_pool(int64_t batch, int64_t channels, const Window& window, const std::string& dtype) {
  return plan_pool({batch, window, Sweep::Direction::forward}, channels, /*max=*/false, dtype);
}

Kernel plan_sum_pool_grad(int64_t batch, int64_t channels, const Window& window, const std::string& dtype) {
  return plan_pool({batch, window, Sweep::Direction::backward}, channels, /*max=*/false, dtype);
}

Kernel plan_max_pool_grad(int64_t batch, int64_t channels, int64_t input_size, int64_t output_size,
                          const std::string& dtype) {
  constexpr int64_t kWidth = 64;  // channels that one task owns
  const FloatFormat format(dtype);
  const Ints pooled{batch, output_size, channels};
  Kernel kernel({format.slot(pooled), slot_of<int32_t>(pooled)}, {format.slot({batch, input_size, channels})});
  kernel.can_fail = true;
  if (kernel.has_empty_outputs()) return kernel;
  const Part<float> sums(kernel.thread_scratch, {format.is_half() ? input_size : 0, std::min(kWidth, channels)});
  kernel.body = [=](const Call& call) {
    const int32_t* positions = call.at<const int32_t>(1);
    const int64_t strips = ceil_div(channels, kWidth);
    const double cycles = std::min(kWidth, channels) * (2.0 * output_size + input_size / 4.0);
    std::atomic<bool> failed{false};
    call.parallel_each(batch * strips, cycles, [&](int64_t task, int thread) {
      const int64_t image = task / strips, channel = task % strips * kWidth,
                    width = std::min(kWidth, channels - channel);
      const Piece target{image * input_size * channels + channel, input_size, width, channels};
      float* out = format.target(call.buffers[2], target, sums.in(call.local<char>(thread)));
      const int64_t stride = format.stride(target);
      if (width == stride) std::fill_n(out, input_size * width, 0.f);
      for (int64_t pixel = 0; width < stride && pixel < input_size; ++pixel)
        std::fill_n(out + pixel * stride, width, 0.f);
      alignas(64) float room[FloatFormat::kRoom];
      format.for_each_part({image * output_size * channels + channel, output_size, width, channels},
                           [&](const Piece& piece, int64_t) {
                             const float* grad = format.read(call.buffers[0], piece, room);
                             if (!scatter(grad, format.stride(piece), positions, piece, out, stride, input_size))
                               failed = true;
                           });
      format.write(call.buffers[2], target, out);
    });
    for (int64_t i = 0; failed && i < batch * output_size * channels; ++i) {
      if (positions[i] < kNoPosition || positions[i] >= input_size)
        outside_range("position", positions[i], 0, input_size);
    }
  };
  return kernel;
}

}  // namespace sporo
