#include "kernels/kernels.h"
#include "simd/dispatch.h"

namespace sporo {

constexpr int64_t kPiece = 1152;  // numbers, in whole batches of the generator

Kernel plan_random_uniform(int64_t count) {
  Kernel kernel({slot_of<int64_t>({2})}, {slot_of<float>({count})});
  kernel.body = [=, &routines = simd::routines()](const Call& call) {
    const uint64_t seed = call.at<const uint64_t>(0)[0], draw = call.at<const uint64_t>(0)[1];
    float* out = call.at<float>(1);
    const int64_t whole = count / 4;  // each counter gives four numbers
    call.parallel_for(whole, 16, [&](int64_t begin, int64_t end, int) {
      routines.philox(seed, draw, begin, end - begin, out + 4 * begin);
    });
    if (count % 4 == 0) return;
    float last[4];
    routines.philox(seed, draw, whole, 1, last);
    std::copy_n(last, count % 4, out + 4 * whole);
  };
  return kernel;
}

Kernel plan_random_mask(int64_t count, double chance) {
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

Kernel plan_random_integers(int64_t count, int64_t low, uint64_t span) {
  require(span > 0, "random_integers: the range must not be empty");
  const Slot state = slot_of<int64_t>({2});
  Kernel kernel({state, state, state}, {slot_of<int64_t>({count})});
  kernel.body = [=, &routines = simd::routines()](const Call& call) {
    call.parallel_each(ceil_div(count, kPiece), 12 * kPiece, [&](int64_t piece, int) {
      const int64_t size = std::min(kPiece, count - piece * kPiece);
      const uint64_t first = low, range = span, inverse = UINT64_MAX / range;  // to divide by multiplying
      float numbers[3][kPiece];
      for (int i = 0; i < 3; ++i) {
        const uint64_t* words = call.at<const uint64_t>(i);
        routines.philox(words[0], words[1], piece * kPiece / 4, ceil_div(size, 4), numbers[i]);
      }
      uint64_t* out = call.at<uint64_t>(3) + piece * kPiece;
      const auto whole = [](float number) { return uint64_t{static_cast<uint32_t>(static_cast<int32_t>(number))}; };
      for (int64_t i = 0; i < size; ++i) {
        out[i] = whole(numbers[0][i] * 0x1p24f) << 39 | whole(numbers[1][i] * 0x1p24f) << 15 |
                 whole(numbers[2][i] * 0x1p15f);
      }
      for (int64_t i = 0; i < size; ++i) {
        const uint64_t rest = out[i] - static_cast<uint64_t>(static_cast<__uint128_t>(out[i]) * inverse >> 64) * range;
        out[i] = first + std::min(rest, rest - range);  // the quotient may be one too small
      }
    });
  };
  return kernel;
}

}  // namespace sporo
