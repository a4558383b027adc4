// Philox4x32-10 (Salmon and others, "Parallel random numbers: as easy as 1, 2, 3").
#include "simd/vector.h"

namespace sporo::simd::SPORO_ISA {
namespace {

// One word of the state for each of four counters, in the low half of a lane. The high half may hold anything.
using Words = Vector<uint64_t, 4>;
constexpr uint64_t kLowHalf = 0xffffffff;

SPORO_INLINE Words times(Words words, uint32_t factor) {
#ifdef __AVX2__
  using Halves = Vector<int32_t, 8>;  // GCC does not see by itself that one instruction will do
  return bit_cast<Words>(__builtin_ia32_pmuludq256(bit_cast<Halves>(words), bit_cast<Halves>(Words{} + factor)));
#else
  return (words & kLowHalf) * factor;
#endif
}

SPORO_INLINE void store_fractions(float* out, Words pairs) {
  const auto top = bit_cast<Vector<int32_t, 8>>(bit_cast<Vector<uint32_t, 8>>(pairs) >> 8);
  store(out, __builtin_convertvector(top, Vector<float, 8>) * 0x1p-24f);
}

constexpr int kGroups = 3, kCounters = 4 * kGroups;  // side by side, to hide the latency of a product

SPORO_INLINE void philox_batch(const Words (&keys)[10][2], uint64_t draw, uint64_t first, float* out) {
  Words a[kGroups], b[kGroups], c[kGroups], d[kGroups];
  SPORO_UNROLL
  for (int i = 0; i < kGroups; ++i) {
    a[i] = Words{0, 2, 1, 3} + (first + 4 * i);  // the shuffles below put them in order
    b[i] = a[i] >> 32, c[i] = Words{} + draw, d[i] = c[i] >> 32;
  }
  SPORO_UNROLL
  for (int round = 0; round < 10; ++round) {
    SPORO_UNROLL
    for (int i = 0; i < kGroups; ++i) {
      const Words left = times(a[i], 0xd2511f53), right = times(c[i], 0xcd9e8d57);
      a[i] = (right >> 32) ^ (b[i] ^ keys[round][0]), c[i] = (left >> 32) ^ (d[i] ^ keys[round][1]);
      b[i] = right, d[i] = left;
    }
  }
  SPORO_UNROLL
  for (int i = 0; i < kGroups; ++i) {
    const Words front = (a[i] & kLowHalf) | b[i] << 32, back = (c[i] & kLowHalf) | d[i] << 32;
    store_fractions(out + 16 * i, __builtin_shufflevector(front, back, 0, 4, 2, 6));
    store_fractions(out + 16 * i + 8, __builtin_shufflevector(front, back, 1, 5, 3, 7));
  }
}

void philox(uint64_t seed, uint64_t draw, uint64_t first, int64_t count, float* out) {
  Words keys[10][2];
  for (uint64_t round = 0; round < 10; ++round) {
    keys[round][0] = Words{} + (seed + round * 0x9e3779b9),
    keys[round][1] = Words{} + ((seed >> 32) + round * 0xbb67ae85);
  }
  for (int64_t done = 0; done < count; done += kCounters) {
    float spare[4 * kCounters];
    const bool is_whole = done + kCounters <= count;
    philox_batch(keys, draw, first + done, is_whole ? out + 4 * done : spare);
    if (!is_whole) __builtin_memcpy(out + 4 * done, spare, (count - done) * 4 * sizeof(float));
  }
}

}  // namespace

void add_random(Routines& routines) { routines.philox = philox; }

}  // namespace sporo::simd::SPORO_ISA
