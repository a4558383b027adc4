// Layer normalization: each row has its own statistics, and each column its own weight and bias.
#include "kernels/kernels.h"
#include "kernels/partial_sums.h"
#include "simd/dispatch.h"

namespace sporo {

Kernel plan_layer_norm(int64_t rows, int64_t width, double epsilon) {
  require(width > 0, "layer_norm: a row must not be empty");
  const Slot x = slot_of<float>({rows, width}), parameter = slot_of<float>({width}), statistic = slot_of<float>({rows});
  Kernel kernel({x, parameter, parameter}, {x, statistic, statistic});
  kernel.body = [=, &routines = simd::routines()](const Call& call) {
    call.parallel_for(rows, 50 + width / 2.0, [&](int64_t begin, int64_t end, int) {
      routines.normalize_rows(
          {call.at<const float>(0) + begin * width, call.at<const float>(1), call.at<float>(3) + begin * width,
           call.at<float>(4) + begin, call.at<float>(5) + begin, end - begin, width, static_cast<float>(epsilon)},
          call.at<const float>(2));
    });
  };
  return kernel;
}

// Each band of rows has its own sums for the weight and the bias, which are added at the end.
Kernel plan_layer_norm_grad(int64_t rows, int64_t width, double epsilon) {
  require(width > 0, "layer_norm: a row must not be empty");
  const Slot x = slot_of<float>({rows, width}), parameter = slot_of<float>({width}), statistic = slot_of<float>({rows});
  Kernel kernel({x, x, statistic, statistic, parameter}, {x, parameter, parameter});
  const int64_t band = std::clamp<int64_t>(rows / 32, 8, 64), bands = std::max<int64_t>(ceil_div(rows, band), 1);
  const Part<float> partials(kernel.shared_scratch, {bands, 2, width});
  kernel.body = [=, &routines = simd::routines()](const Call& call) {
    float* sums = partials.in(call.shared_scratch);
    call.parallel_each(bands, band * (50.0 + width), [&](int64_t index, int) {
      const int64_t row = index * band;
      float* own = sums + index * 2 * width;
      std::fill_n(own, 2 * width, 0.f);
      routines.normalize_rows_grad({call.at<const float>(1) + row * width, call.at<const float>(4),
                                    call.at<float>(5) + row * width, call.at<float>(2) + row, call.at<float>(3) + row,
                                    std::min(band, rows - row), width, static_cast<float>(epsilon)},
                                   call.at<const float>(0) + row * width, own, own + width);
    });
    add_up(call, routines, sums, bands, 2 * width);
    std::copy_n(sums, width, call.at<float>(6));
    std::copy_n(sums + width, width, call.at<float>(7));
  };
  return kernel;
}

}  // namespace sporo
