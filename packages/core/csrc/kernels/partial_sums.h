#pragma once

#include "runtime/kernel.h"
#include "simd/routines.h"

namespace sporo {

// Adds `count` arrays that follow each other into the first.
inline void add_up(const Call& call, const simd::Routines& routines, float* sums, int64_t count, int64_t size) {
  constexpr int64_t kWidth = 256;
  const simd::Reducer sum = routines.reducer(simd::Reduction::sum, simd::DType::float32, simd::DType::float32);
  call.parallel_each(count > 1 ? ceil_div(size, kWidth) : 0, count * kWidth / 2.0, [&](int64_t strip, int) {
    sum({sums + strip * kWidth, sums + strip * kWidth, count, std::min(kWidth, size - strip * kWidth), size, 1, 0});
  });
}

}  // namespace sporo
