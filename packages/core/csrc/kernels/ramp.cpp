// Evenly spaced numbers.
#include "kernels/kernels.h"

namespace sporo {
namespace {

Kernel integer_ramp(int64_t count) {
  Kernel kernel({slot_of<int64_t>({}), slot_of<int64_t>({})}, {slot_of<int64_t>({count})});
  kernel.body = [=](const Call& call) {
    call.parallel_for(count, 0.5, [&](int64_t begin, int64_t end, int) {
      const uint64_t step = *call.at<const uint64_t>(1);
      uint64_t *out = call.at<uint64_t>(2), number = *call.at<const uint64_t>(0) + begin * step;
      for (int64_t i = begin; i < end; ++i, number += step) out[i] = number;
    });
  };
  return kernel;
}

// Counts within a block are int32, which every instruction set converts in vectors.
template <class T>
Kernel float_ramp(int64_t count) {
  constexpr int64_t kBlock = 4096;
  Kernel kernel({slot_of<double>({}), slot_of<double>({})}, {slot_of<T>({count})});
  kernel.body = [=](const Call& call) {
    call.parallel_each(ceil_div(count, kBlock), kBlock, [&](int64_t block, int) {
      const double start = *call.at<const double>(0), step = *call.at<const double>(1), first = block * kBlock;
      T* out = call.at<T>(2) + block * kBlock;
      const int length = std::min(int64_t{kBlock}, count - block * kBlock);
      for (int i = 0; i < length; ++i) out[i] = start + (first + i) * step;
    });
  };
  return kernel;
}

}  // namespace

Kernel plan_ramp(const std::string& dtype, int64_t count) {
  if (dtype == "int64") return integer_ramp(count);
  if (dtype == "float32") return float_ramp<float>(count);
  if (dtype == "float64") return float_ramp<double>(count);
  refuse("ramp: the dtype must be int64, float32 or float64, not " + dtype);
}

}  // namespace sporo
