// Philox4x32-10 (Salmon and others, "Parallel random numbers: as easy as 1, 2, 3").
#include "simd/vector.h"

namespace sporo::simd::SPORO_ISA {
namespace {

// Each word of the state is an array over counters, which lets the compiler vectorise a round.
void philox(uint64_t seed, uint64_t draw, uint64_t first, int64_t count, float* out) {
  constexpr int kBatch = 64;
  for (int64_t done = 0; done < count; done += kBatch, out += 4 * kBatch) {
    const int size = min<int64_t>(kBatch, count - done);
    alignas(64) uint32_t a[kBatch], b[kBatch], c[kBatch], d[kBatch];
    for (int i = 0; i < size; ++i) {
      const uint64_t counter = first + done + i;
      a[i] = counter, b[i] = counter >> 32, c[i] = draw, d[i] = draw >> 32;
    }
    uint32_t key_low = seed, key_high = seed >> 32;
#pragma GCC unroll 1
    for (int round = 0; round < 10; ++round, key_low += 0x9e3779b9, key_high += 0xbb67ae85) {
      for (int i = 0; i < size; ++i) {
        const uint64_t left = uint64_t{0xd2511f53} * a[i], right = uint64_t{0xcd9e8d57} * c[i];
        a[i] = static_cast<uint32_t>(right >> 32) ^ b[i] ^ key_low;
        c[i] = static_cast<uint32_t>(left >> 32) ^ d[i] ^ key_high;
        b[i] = right, d[i] = left;
      }
    }
    const auto fraction = [](uint32_t word) { return static_cast<int32_t>(word >> 8) * 0x1p-24f; };
    for (int64_t i = 0; i < size; ++i) {
      out[4 * i] = fraction(a[i]), out[4 * i + 1] = fraction(b[i]);
      out[4 * i + 2] = fraction(c[i]), out[4 * i + 3] = fraction(d[i]);
    }
  }
}

}  // namespace

void add_random(Routines& routines) { routines.philox = philox; }

}  // namespace sporo::simd::SPORO_ISA
