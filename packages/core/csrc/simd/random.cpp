// Philox4x32-10 (Salmon and others, "Parallel random numbers: as easy as 1, 2, 3").
#include "simd/vector.h"

namespace sporo::simd::SPORO_ISA {
namespace {

// One word of the state for each of some counters, in the low half of a lane. The high half may hold anything.
constexpr int kWords = SPORO_VECTOR_BYTES == 64 ? 8 : 4;
using Words = Vector<uint64_t, kWords>;
using Halves = Vector<int32_t, 2 * kWords>;
constexpr uint64_t kLowHalf = 0xffffffff;

// GCC does not see by itself that one instruction will do.
SPORO_INLINE Words times(Words words, uint32_t factor) {
#if defined(__AVX512F__) || (defined(__AVX2__) && SPORO_VECTOR_BYTES == 32)
  Words product;
  asm("vpmuludq %2, %1, %0" : "=v"(product) : "v"(words), "v"(Words{} + factor));
  return product;
#else
  return (words & kLowHalf) * factor;
#endif
}

SPORO_INLINE void store_fractions(float* out, Words pairs) {
  const auto top = bit_cast<Halves>(bit_cast<Vector<uint32_t, 2 * kWords>>(pairs) >> 8);
  store(out, __builtin_convertvector(top, Vector<float, 2 * kWords>) * 0x1p-24f);
}

// The counters start in an order that the cheapest shuffles undo.
#if SPORO_VECTOR_BYTES == 64
#define SPORO_COUNTERS 0, 4, 1, 5, 2, 6, 3, 7
#define SPORO_EVEN_LANES 0, 8, 2, 10, 4, 12, 6, 14
#define SPORO_ODD_LANES 1, 9, 3, 11, 5, 13, 7, 15
#else
#define SPORO_COUNTERS 0, 2, 1, 3
#define SPORO_EVEN_LANES 0, 4, 2, 6
#define SPORO_ODD_LANES 1, 5, 3, 7
#endif

constexpr int kGroups = 3, kCounters = kWords * kGroups;  // side by side, to hide the latency of a product

SPORO_INLINE void philox_batch(const Words (&keys)[10][2], uint64_t draw, uint64_t first, float* out) {
  Words a[kGroups], b[kGroups], c[kGroups], d[kGroups];
  SPORO_UNROLL
  for (int i = 0; i < kGroups; ++i) {
    a[i] = Words{SPORO_COUNTERS} + (first + kWords * i);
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
    store_fractions(out + 4 * kWords * i, __builtin_shufflevector(front, back, SPORO_EVEN_LANES));
    store_fractions(out + 4 * kWords * i + 2 * kWords, __builtin_shufflevector(front, back, SPORO_ODD_LANES));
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
