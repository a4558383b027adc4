// What layer and RMS normalization share with a product that is followed by one of them.
#pragma once

#include "kernels/float_format.h"

namespace sporo {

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

// The forward pass.
class RowNorm {
 public:
  // Positions among a call's buffers. The bias follows the weight, and the mean and the variance follow the output.
  struct Places {
    size_t x, weight, out;
  };

  RowNorm(Kernel& kernel, const FloatFormat& format, int64_t width, double epsilon, bool centres, Places places)
      : format_(format),
        pieces_(kernel, format, width, /*arrays=*/1),
        epsilon_(static_cast<float>(epsilon)),
        centres_(centres),
        places_(places) {}

  void run(const Call& call, int64_t begin, int64_t end, int thread) const {
    const size_t weight = places_.weight, out = places_.out;
    pieces_.for_each(call, thread, begin, end, [&](int64_t row, const Piece& piece, float* room, float*) {
      routines_->normalize_rows({format_.read(call.buffers[places_.x], piece, room), call.at<const float>(weight),
                                 format_.target(call.buffers[out], piece, room), call.at<float>(out + 1) + row,
                                 call.at<float>(out + 2) + row, piece.rows, piece.width, epsilon_, centres_},
                                call.at<const float>(weight + 1));
      format_.write(call.buffers[out], piece, room);
    });
  }

 private:
  const simd::Routines* routines_ = &simd::routines();
  FloatFormat format_;
  RowPieces pieces_;
  float epsilon_;
  bool centres_;
  Places places_;
};

}  // namespace sporo
