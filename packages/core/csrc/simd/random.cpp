// Philox4x32-10 (Salmon and others, "Parallel random numbers: as easy as 1, 2, 3").
#include "simd/vector.h"

namespace sporo::simd::SPORO_ISA {
namespace {

void philox(uint64_t seed, uint64_t draw, uint64_t first, int64_t count, float* out) {
  for (int64_t i = 0; i < count; ++i) {  // the compiler runs one counter in each lane
    uint32_t a = first + i, b = (first + i) >> 32, c = draw, d = draw >> 32, key_low = seed, key_high = seed >> 32;
    SPORO_UNROLL
    for (int round = 0; round < 10; ++round) {
      const uint64_t left = uint64_t{0xd2511f53} * a, right = uint64_t{0xcd9e8d57} * c;
      a = static_cast<uint32_t>(right >> 32) ^ b ^ key_low;
      c = static_cast<uint32_t>(left >> 32) ^ d ^ key_high;
      b = right, d = left;
      key_low += 0x9e3779b9, key_high += 0xbb67ae85;
    }
    const uint32_t words[] = {a, b, c, d};
    SPORO_UNROLL
    for (int j = 0; j < 4; ++j) out[4 * i + j] = static_cast<int32_t>(words[j] >> 8) * 0x1p-24f;
  }
}

}  // namespace

void add_random(Routines& routines) { routines.philox = philox; }

}  // namespace sporo::simd::SPORO_ISA
