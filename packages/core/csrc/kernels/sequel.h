// Work that follows a product, and that reads each piece of its result while that is still in the cache.
#pragma once

#include <optional>

#include "kernels/kernels.h"
#include "kernels/row_norm.h"

namespace sporo {

// It is an activation, an activation's gradient, or a norm of each row. With no step, it does nothing.
class Sequel {
 public:
  Sequel() = default;
  // Adds its inputs and outputs to a kernel whose only output has this shape.
  Sequel(Kernel& kernel, const SequelStep& step, const FloatFormat& format, int64_t rows, int64_t columns);

  bool takes_pieces(bool of_whole_rows) const { return operation_ || (norm_ && of_whole_rows); }
  void run(const Call& call, const Piece& piece, int thread) const;
  void run_on_all(const Call& call) const;

 private:
  void activate(const Call& call, const Piece& piece) const;

  FloatFormat format_;
  const simd::NamedOperation* operation_ = nullptr;
  std::optional<RowNorm> norm_;
  int64_t rows_ = 0, columns_ = 0;
  size_t operand_ = 0, result_ = 0, output_ = 0;  // positions: of its first input, and of what it reads and writes
};

}  // namespace sporo
