// Layer and RMS normalization: each row has its own statistics, and each column its own weight and bias.
#include "kernels/float_format.h"
#include "kernels/kernels.h"
#include "kernels/partial_sums.h"

namespace sporo {
namespace {

// Cuts a range of rows into the pieces that are computed at once.
class RowPieces {
 public:
  RowPieces(Kernel& kernel, const FloatFormat& format, int64_t width, int64_t arrays)
      : width_(width),
        rows_(format.is_half() ? std::max<int64_t>(FloatFormat::kRoom / width, 1) : kMaxSize),
        items_(format.is_half() ? rows_ * width : 0),
        room_(kernel.thread_scratch, {arrays, items_}) {}

  // Calls visit(first row, piece, room for one array, room for another).
  template <class Visit>
  void for_each(const Call& call, int thread, int64_t begin, int64_t end, const Visit& visit) const {
    float* room = room_.in(call.local<char>(thread));
    for (int64_t row = begin; row < end; row += rows_) {
      visit(row, Piece{row * width_, std::min(rows_, end - row), width_, width_}, room, room + items_);
    }
  }

 private:
  int64_t width_, rows_, items_;
  Part<float> room_;
};

}  // namespace

Kernel plan_layer_norm(int64_t rows, int64_t width, double epsilon, const std::string& dtype, bool centres) {
  require(width > 0, "layer_norm: a row must not be empty");
  const FloatFormat format(dtype);
  const Slot x = format.slot({rows, width}), parameter = slot_of<float>({width}), statistic = slot_of<float>({rows});
  Kernel kernel({x, parameter, parameter}, {x, statistic, statistic});
  const RowPieces pieces(kernel, format, width, /*arrays=*/1);
  kernel.body = [=, &routines = simd::routines()](const Call& call) {
    call.parallel_for(rows, 50 + width / 2.0, [&](int64_t begin, int64_t end, int thread) {
      pieces.for_each(call, thread, begin, end, [&](int64_t row, const Piece& piece, float* room, float*) {
        routines.normalize_rows({format.read(call.buffers[0], piece, room), call.at<const float>(1),
                                 format.target(call.buffers[3], piece, room), call.at<float>(4) + row,
                                 call.at<float>(5) + row, piece.rows, width, static_cast<float>(epsilon), centres},
                                call.at<const float>(2));
        format.write(call.buffers[3], piece, room);
      });
    });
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
