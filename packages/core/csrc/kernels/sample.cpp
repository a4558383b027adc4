// Linear interpolation of channels-last images at given points, and its gradients.
#include "kernels/kernels.h"
#include "simd/dispatch.h"

namespace sporo {
namespace {

// The sizes of a kernel whose last inputs are the positions.
struct Sampling {
  int64_t batch, channels, points, area;
  Ints size;

  Sampling(int64_t batch, int64_t channels, const Ints& size, int64_t points)
      : batch(batch), channels(channels), points(points), area(product(size)), size(size) {
    require(size.size() == 2 || size.size() == 3, "sample: an image has 2 or 3 axes");
    require(area > 0 && area <= 1 << 30, "sample: an image has from 1 to 2^30 pixels");
  }

  Slot image() const { return slot_of<float>({batch, area, channels}); }
  Slot samples() const { return slot_of<float>({batch, points, channels}); }
  std::vector<Slot> and_positions(std::vector<Slot> slots) const {
    slots.insert(slots.end(), size.size(), slot_of<float>({batch, points}));
    return slots;
  }
  double cycles_each() const { return (1 << size.size()) * (3 + channels / 8.0); }

  simd::Points from(const Call& call, size_t buffer, int64_t first, int64_t count) const {
    simd::Points result{{}, {}, static_cast<int>(size.size()), count, channels};
    for (size_t axis = 0; axis < size.size(); ++axis) {
      result.positions[axis] = call.at<const float>(buffer + axis) + first, result.sizes[axis] = size[axis];
    }
    return result;
  }

  // Calls visit(offset of the image, first point, count) for runs of points in one image each.
  template <class Visit>
  void for_each_run(const Call& call, const Visit& visit) const {
    call.parallel_for(batch * points, cycles_each(), [&](int64_t begin, int64_t end, int) {
      for (int64_t count; begin < end; begin += count) {
        count = std::min(end - begin, points - begin % points);
        visit(begin / points * area * channels, begin, count);
      }
    });
  }
};

}  // namespace

Kernel plan_sample(int64_t batch, int64_t channels, const Ints& size, int64_t points) {
  const Sampling sizes(batch, channels, size, points);
  Kernel kernel(sizes.and_positions({sizes.image()}), {sizes.samples()});
  kernel.body = [=, out = kernel.input_count, sample = simd::routines().columns.sample](const Call& call) {
    sizes.for_each_run(call, [&](int64_t image, int64_t first, int64_t count) {
      sample(sizes.from(call, 1, first, count), call.at<const float>(0) + image,
             call.at<float>(out) + first * channels);
    });
  };
  return kernel;
}

// A task owns a strip of the channels of one image, and adds its points in order.
Kernel plan_sample_grad(int64_t batch, int64_t channels, const Ints& size, int64_t points) {
  constexpr int64_t kStrip = 32;
  const Sampling sizes(batch, channels, size, points);
  Kernel kernel(sizes.and_positions({sizes.samples()}), {sizes.image()});
  const int64_t strips = ceil_div(channels, kStrip);
  kernel.body = [=, out = kernel.input_count, spread = simd::routines().columns.sample_grad](const Call& call) {
    call.parallel_each(batch * strips, points * sizes.cycles_each() + sizes.area, [&](int64_t task, int) {
      const int64_t image = task / strips, channel = task % strips * kStrip,
                    width = std::min(kStrip, channels - channel);
      float* pixels = call.at<float>(out) + image * sizes.area * channels + channel;
      if (strips == 1) std::fill_n(pixels, sizes.area * channels, 0.f);
      for (int64_t pixel = 0; strips > 1 && pixel < sizes.area; ++pixel)
        std::fill_n(pixels + pixel * channels, width, 0.f);
      spread(sizes.from(call, 1, image * points, points), call.at<const float>(0) + image * points * channels + channel,
             width, pixels);
    });
  };
  return kernel;
}

Kernel plan_sample_slopes(int64_t batch, int64_t channels, const Ints& size, int64_t points) {
  const Sampling sizes(batch, channels, size, points);
  Kernel kernel(sizes.and_positions({sizes.samples(), sizes.image()}), sizes.and_positions({}));
  kernel.body = [=, out = kernel.input_count, find = simd::routines().columns.sample_slopes](const Call& call) {
    sizes.for_each_run(call, [&](int64_t image, int64_t first, int64_t count) {
      float* slopes[3] = {};
      for (size_t axis = 0; axis < sizes.size.size(); ++axis) slopes[axis] = call.at<float>(out + axis) + first;
      find(sizes.from(call, 2, first, count), call.at<const float>(0) + first * channels,
           call.at<const float>(1) + image, slopes);
    });
  };
  return kernel;
}

}  // namespace sporo
