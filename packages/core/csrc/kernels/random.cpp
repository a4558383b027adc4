#include "kernels/kernels.h"
#include "simd/dispatch.h"

namespace sporo {

Kernel plan_random_uniform(int64_t count) {
  Kernel kernel({slot_of<int64_t>({2})}, {slot_of<float>({count})});
  kernel.body = [=, &routines = simd::routines()](const Call& call) {
    const uint64_t seed = call.at<const uint64_t>(0)[0], draw = call.at<const uint64_t>(0)[1];
    float* out = call.at<float>(1);
    const int64_t whole = count / 4;  // each counter gives four numbers
    call.parallel_for(whole, 16, [&](int64_t begin, int64_t end, int) {
      routines.philox(seed, draw, begin, end - begin, out + 4 * begin);
    });
    float last[4];
    routines.philox(seed, draw, whole, 1, last);
    std::copy_n(last, count % 4, out + 4 * whole);
  };
  return kernel;
}

Kernel plan_random_mask(int64_t count, double chance) {
  constexpr int64_t kPiece = 1024;
  Kernel kernel({slot_of<int64_t>({2})}, {slot_of<uint8_t>({count})});
  kernel.body = [=, &routines = simd::routines()](const Call& call) {
    const uint64_t seed = call.at<const uint64_t>(0)[0], draw = call.at<const uint64_t>(0)[1];
    call.parallel_each(ceil_div(count, kPiece), 4 * kPiece, [&](int64_t piece, int) {
      const int64_t size = std::min(kPiece, count - piece * kPiece);
      const float limit = static_cast<float>(chance);
      uint8_t* out = call.at<uint8_t>(1) + piece * kPiece;
      float numbers[kPiece];
      routines.philox(seed, draw, piece * kPiece / 4, ceil_div(size, 4), numbers);
      for (int64_t i = 0; i < size; ++i) out[i] = numbers[i] < limit;
    });
  };
  return kernel;
}

}  // namespace sporo
