// Fetching what is needed next into the second-level cache, a little after each tile, while the arithmetic goes on.
#pragma once

#include "simd/vector.h"

namespace sporo::simd::SPORO_ISA {

class Prefetcher {
 public:
  Prefetcher(const Upcoming& rows, int64_t tiles)
      : rows_(rows), lines_each_(rows.count ? (rows.count * ((rows.length - 1) / kGranule + 1)) / tiles + 1 : 0) {
    lines_each_ = min(lines_each_, kMostLines);
  }

  SPORO_INLINE void advance() {
    for (int64_t i = 0; i < lines_each_ && row_ < rows_.count; ++i) {
      __builtin_prefetch(rows_.data + (rows_.offsets ? rows_.offsets[row_] : row_ * rows_.stride) + column_, 0, 2);
      if ((column_ += kGranule) >= rows_.length) column_ = 0, ++row_;
    }
  }

 private:
  static constexpr int64_t kMostLines = 32;  // more would only wait for each other

  Upcoming rows_;
  int64_t lines_each_, row_ = 0, column_ = 0;
};

}  // namespace sporo::simd::SPORO_ISA
