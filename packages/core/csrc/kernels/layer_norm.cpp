// Layer and RMS normalization: each row has its own statistics, and each column its own weight and bias.
#include "kernels/kernels.h"
#include "kernels/partial_sums.h"
#include "kernels/row_norm.h"

namespace sporo {

Kernel plan_layer_norm(int64_t rows, int64_t width, double epsilon, const std::string& dtype, bool centres) {
  require(width > 0, "layer_norm: a row must not be empty");
  const FloatFormat format(dtype);
  const Slot x = format.slot({rows, width}), parameter = slot_of<float>({width}), statistic = slot_of<float>({rows});
  Kernel kernel({x, parameter, parameter}, {x, statistic, statistic});
  const RowNorm norm(kernel, format, width, epsilon, centres, {/*x=*/0, /*weight=*/1, /*out=*/3});
  kernel.body = [=](const Call& call) {
    call.parallel_for(rows, 50 + width / 2.0,
                      [&](int64_t begin, int64_t end, int thread) { norm.run(call, begin, end, thread); });
  };
  return kernel;
}

// Each band of rows has its own sums for the weight and the bias, which are added at the end.
Kernel plan_layer_norm_grad(int64_t rows, int64_t width, double epsilon, const std::string& dtype, bool centres) {
  require(width > 0, "layer_norm: a row must not be empty");
  const FloatFormat format(dtype);
  const Slot x = format.slot({rows, width}), parameter = slot_of<float>({width}), statistic = slot_of<float>({rows});
  Kernel kernel({x, x, statistic, statistic, parameter}, {x, parameter, parameter});
  const int64_t band = std::clamp<int64_t>(rows / 32, 8, 64), bands = std::max<int64_t>(ceil_div(rows, band), 1);
  const Part<float> partials(kernel.shared_scratch, {bands, 2, width});
  const RowPieces pieces(kernel, format, width, /*arrays=*/2);
  kernel.body = [=, &routines = simd::routines()](const Call& call) {
    float* sums = partials.in(call.shared_scratch);
    call.parallel_each(bands, band * (50.0 + width), [&](int64_t index, int thread) {
      float* own = sums + index * 2 * width;
      std::fill_n(own, 2 * width, 0.f);
      const int64_t begin = index * band, end = std::min(rows, begin + band);
      pieces.for_each(call, thread, begin, end, [&](int64_t row, const Piece& piece, float* room, float* grads) {
        routines.normalize_rows_grad({format.read(call.buffers[1], piece, room), call.at<const float>(4),
                                      format.target(call.buffers[5], piece, room), call.at<float>(2) + row,
                                      call.at<float>(3) + row, piece.rows, width, static_cast<float>(epsilon), centres},
                                     format.read(call.buffers[0], piece, grads), own, own + width);
        format.write(call.buffers[5], piece, room);
      });
    });
    add_up(call, routines, sums, bands, 2 * width);
    std::copy_n(sums, width, call.at<float>(6));
    std::copy_n(sums + width, width, call.at<float>(7));
  };
  return kernel;
}

}  // namespace sporo
