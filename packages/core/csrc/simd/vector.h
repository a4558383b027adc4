// Vectors of the instruction set that is being compiled. The build defines SPORO_ISA, SPORO_VECTOR_BYTES and
// SPORO_TILE_VECTORS. The few intrinsics of the engine, such as the masked loads and stores here,
// are spelled as builtins, since <immintrin.h> would add a second to every file's build.
#pragma once

#include "simd/routines.h"

#define SPORO_INLINE inline __attribute__((always_inline))
#define SPORO_UNROLL _Pragma("GCC unroll 16")

namespace sporo::simd::SPORO_ISA {

// Each file fills in its part of the table.
void add_activations(Routines&);
void add_arithmetic(Routines&);
void add_attention(Routines&);
void add_columns(Routines&);
void add_conversions(Routines&);
void add_depthwise(Routines&);
void add_distances(Routines&);
void add_epilogue(Routines&);
void add_fourier(Routines&);
void add_functions(Routines&);
void add_half_products(Routines&);
void add_normalization(Routines&);
void add_ordering(Routines&);
void add_packing(Routines&);
void add_pooling(Routines&);
void add_products(Routines&);
void add_quantized(Routines&);
void add_random(Routines&);
void add_recurrent(Routines&);
void add_reductions(Routines&);
void add_sparse(Routines&);
void add_winograd(Routines&);
void add_words(Routines&);

template <class T, int Count>
struct VectorType {
  typedef T type __attribute__((vector_size(Count * sizeof(T))));
};
template <class T, int Count = SPORO_VECTOR_BYTES / sizeof(T)>
using Vector = typename VectorType<T, Count>::type;

constexpr int kLanes = SPORO_VECTOR_BYTES / sizeof(float);
constexpr int kPanelWidth = SPORO_TILE_VECTORS * kLanes;
constexpr float kInfinity = __builtin_inff();
using Floats = Vector<float>;
using Int32s = Vector<int32_t>;
using Bits = Vector<uint32_t>;

template <class T>
SPORO_INLINE T min(T a, T b) {
  return a < b ? a : b;
}

// The larger and the smaller of two numbers or vectors. A NaN wins.
template <class T>
SPORO_INLINE T maximum(T a, T b) {
  const T larger = a > b ? a : b;
  return a != a ? a : larger;
}
template <class T>
SPORO_INLINE T minimum(T a, T b) {
  const T smaller = a < b ? a : b;
  return a != a ? a : smaller;
}

template <class V>
SPORO_INLINE V relu(V x) {
  return x <= V{} ? V{} : x;
}

template <class V>
SPORO_INLINE V at_most_six(V x) {
  const V six = V{} + 6;
  return six < x ? six : x;
}

template <class To, class From>
SPORO_INLINE To bit_cast(From from) {
  return __builtin_bit_cast(To, from);
}

template <class T>
SPORO_INLINE Vector<T> splat(T value) {
  return value - Vector<T>{};  // adding to zero would lose the sign of -0
}

template <class T>
SPORO_INLINE Vector<T> load(const T* in) {
  Vector<T> vector;
  __builtin_memcpy(&vector, in, sizeof vector);
  return vector;
}

template <class V>
SPORO_INLINE void store(void* out, V vector) {
  __builtin_memcpy(out, &vector, sizeof vector);
}

// Lane i is lane kFirst + i / 2 * kPairStep + i % 2 * kOddStep of two vectors laid end to end.
template <int kCount, int kFirst, int kPairStep = 2, int kOddStep = 1, int... kDone, class V>
SPORO_INLINE auto picked(V low, V high) {
  if constexpr (sizeof...(kDone) < kCount) {
    return picked<kCount, kFirst, kPairStep, kOddStep, kDone..., sizeof...(kDone)>(low, high);
  } else {
    return __builtin_shufflevector(low, high, (kFirst + kDone / 2 * kPairStep + kDone % 2 * kOddStep)...);
  }
}

// All ones in the first `count` lanes.
SPORO_INLINE Int32s first_lanes(int count) {
  Int32s index;
  SPORO_UNROLL
  for (int i = 0; i < kLanes; ++i) index[i] = i;
  return index < count;
}

// Reads only `count` floats, from 0 to kLanes. The other lanes are zero.
SPORO_INLINE Floats load_first(const float* in, int count) {
#if defined(__AVX512F__) && !defined(SPORO_SANITIZE)
  return __builtin_ia32_loadups512_mask(in, Floats{}, (1u << count) - 1);
#elif defined(__AVX2__) && SPORO_VECTOR_BYTES == 32 && !defined(SPORO_SANITIZE)
  return __builtin_ia32_maskloadps256(reinterpret_cast<const Floats*>(in), first_lanes(count));
#else
  Floats vector{};
  for (int i = 0; i < kLanes; ++i) {
    if (i < count) vector[i] = in[i];
  }
  return vector;
#endif
}

// Writes only the first `count` lanes of each vector, fewer than kLanes, at `offset` in its row. AVX2's masked store
// is very slow on AMD.
template <int kRows, class T>
SPORO_INLINE void store_first(T* const* rows, int64_t offset, const Vector<T>* vectors, int count) {
#if defined(__AVX512F__) && !defined(SPORO_SANITIZE)
  SPORO_UNROLL
  for (int i = 0; i < kRows; ++i) {
    __builtin_ia32_storeups512_mask(reinterpret_cast<float*>(rows[i] + offset), bit_cast<Floats>(vectors[i]),
                                    (1u << count) - 1);
  }
#else
  SPORO_UNROLL
  for (int piece = kLanes / 2; piece > 0; piece /= 2) {
    if (!(count & piece)) continue;
    const int done = count & -2 * piece;
    SPORO_UNROLL
    for (int i = 0; i < kRows; ++i) {
      __builtin_memcpy(rows[i] + offset + done, reinterpret_cast<const T*>(vectors + i) + done, piece * sizeof(T));
    }
  }
#endif
}

// The same for one vector, and up to kLanes.
template <class T>
SPORO_INLINE void store_first(T* out, Vector<T> vector, int count) {
  if (count == kLanes) return store(out, vector);
  const Vector<T> spilled = vector;
  store_first<1>(&out, 0, &spilled, count);
}

// Of any vector of 32-bit items.
template <class V, class Combine>
SPORO_INLINE auto fold_lanes(V vector, const Combine& combine) {
  Vector<decltype(vector[0] + 0), 4> quarters[kLanes / 4];
  store(quarters, vector);
  for (int i = 1; i < kLanes / 4; ++i) quarters[0] = combine(quarters[0], quarters[i]);
  auto four = quarters[0];
  four = combine(four, __builtin_shufflevector(four, four, 2, 3, 0, 1));
  return combine(four, __builtin_shufflevector(four, four, 1, 0, 3, 2))[0];
}

// Of Floats or Bits.
template <class V>
SPORO_INLINE auto sum_lanes(V vector) {
  Vector<decltype(vector[0] + 0), 4> quarters[kLanes / 4];
  store(quarters, vector);
  for (int i = 1; i < kLanes / 4; ++i) quarters[0] += quarters[i];
  return (quarters[0][0] + quarters[0][2]) + (quarters[0][1] + quarters[0][3]);
}

}  // namespace sporo::simd::SPORO_ISA
