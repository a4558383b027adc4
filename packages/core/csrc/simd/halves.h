// Vectors of floats that are stored as float32, float16 or bfloat16.
#pragma once

#include "simd/math.h"

namespace sporo::simd::SPORO_ISA {

constexpr uint32_t kExponentGap = (127 - 15) << 23;  // between the biases of float32 and float16

SPORO_INLINE float from_float16(uint16_t half) {
  const int32_t magnitude = half & 0x7fff;
  const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 2 * kExponentGap : kExponentGap);
  const uint32_t subnormal = bit_cast<uint32_t>(magnitude * 0x1p-24f);
  const uint32_t quiet = magnitude > 0x7c00 ? 0x400000 : 0;
  return bit_cast<float>((magnitude < 0x400 ? subnormal : normal | quiet) | uint32_t{half} >> 15 << 31);
}

SPORO_INLINE uint16_t to_float16(float x) {
  const float size = __builtin_fabsf(x);
  const uint32_t bits = bit_cast<uint32_t>(size);
  const uint32_t normal = (bits - kExponentGap + 0xfff + (bits >> 13 & 1)) >> 13;
  const uint32_t subnormal = bit_cast<uint32_t>(size + 0.5f) & 0x7ff;  // floats near 0.5 are 2^-24 apart
  const uint32_t finite = size < 0x1p-14f ? subnormal : min(normal, 0x7c00u);
  return (x != x ? 0x7e00 | (bits >> 13 & 0x3ff) : finite) | bit_cast<uint32_t>(x) >> 31 << 15;
}

// Of a float or a vector of them. The upper half of each word is the nearest bfloat16.
template <class Words, class V>
SPORO_INLINE Words rounded_words(V x) {
  const Words bits = bit_cast<Words>(x);
  return x != x ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1);
}

using Halves = Vector<uint16_t>;

using LaneHalves = Vector<uint16_t, kLanes>;

template <DType kValue>
struct Stored {
  static constexpr DType kType = kValue;
  using Item = uint16_t;
};
template <>
struct Stored<DType::float32> {
  static constexpr DType kType = DType::float32;
  using Item = float;
};
template <DType kType>
using Item = typename Stored<kType>::Item;

// Calls visit(Stored<type>{}).
template <class Visit>
SPORO_INLINE void with_type(DType type, const Visit& visit) {
  if (type == DType::float32) return visit(Stored<DType::float32>{});
  type == DType::float16 ? visit(Stored<DType::float16>{}) : visit(Stored<DType::bfloat16>{});
}

// Every processor that has AVX2 also converts vectors of float16.
template <DType kType>
SPORO_INLINE Floats from_halves(const LaneHalves& halves) {
  Floats wide{};
#ifdef SPORO_X86_VECTORS
  if constexpr (kType == DType::float16) {
    asm("vcvtph2ps %1, %0" : "=v"(wide) : "vm"(halves));
  } else {
    asm("vpmovzxwd %1, %0" : "=v"(wide) : "vm"(halves));
  }
#else
  for (int i = 0; i < kLanes; ++i) {
    wide[i] = kType == DType::float16 ? from_float16(halves[i]) : bit_cast<float>(+halves[i]);
  }
#endif
  return kType == DType::float16 ? wide : bit_cast<Floats>(bit_cast<Bits>(wide) << 16);
}

template <DType kType>
SPORO_INLINE LaneHalves to_halves(Floats x) {
  if constexpr (kType == DType::bfloat16) return __builtin_convertvector(rounded_words<Bits>(x) >> 16, LaneHalves);
  LaneHalves halves{};
#ifdef SPORO_X86_VECTORS
  asm("vcvtps2ph $0, %1, %0" : "=v"(halves) : "v"(x));
#else
  for (int i = 0; i < kLanes; ++i) halves[i] = to_float16(x[i]);
#endif
  return halves;
}

// The nearest numbers that the type holds.
template <DType kType>
SPORO_INLINE Floats rounded(Floats x) {
  if constexpr (kType == DType::bfloat16) return bit_cast<Floats>(rounded_words<Bits>(x) & 0xffff0000);
  if constexpr (kType == DType::float16) return from_halves<kType>(to_halves<kType>(x));
  return x;
}

template <DType kType>
SPORO_INLINE Floats load_as(const Item<kType>* in) {
  if constexpr (kType == DType::float32) {
    return load(in);
  } else {
    LaneHalves halves;
    __builtin_memcpy(&halves, in, sizeof halves);
    return from_halves<kType>(halves);
  }
}

// Reads only `count` items, from 0 to kLanes. The other lanes are zero.
template <DType kType>
SPORO_INLINE Floats load_as(const Item<kType>* in, int count) {
  if constexpr (kType == DType::float32) {
    return load_first(in, count);
  } else {
    LaneHalves halves{};
#if defined(__AVX512F__) && !defined(SPORO_SANITIZE)
    const uint16_t mask = (1u << count) - 1;
    asm("vmovdqu16 %1, %0%{%2%}%{z%}" : "=v"(halves) : "m"(*reinterpret_cast<const LaneHalves*>(in)), "Yk"(mask));
#elif defined(SPORO_X86_VECTORS) && !defined(SPORO_SANITIZE)
    // The masked load takes whole pairs, so an odd last item comes by itself.
    using Pairs = Vector<float, 4>;
    const auto whole = picked<4, 0>(first_lanes(count / 2), Int32s{});
    halves = bit_cast<LaneHalves>(__builtin_ia32_maskloadps(reinterpret_cast<const Pairs*>(in), whole));
    if (count % 2) halves |= LaneHalves{0, 1, 2, 3, 4, 5, 6, 7} == uint16_t(count - 1) ? in[count - 1] : LaneHalves{};
#else
    for (int i = 0; i < count; ++i) halves[i] = in[i];
#endif
    return from_halves<kType>(halves);
  }
}

template <DType kType>
SPORO_INLINE void store_as(Item<kType>* out, Floats x) {
  if constexpr (kType == DType::float32) {
    store(out, x);
  } else {
    store(out, to_halves<kType>(x));
  }
}

// Writes only `count` items, from 0 to kLanes.
template <DType kType>
SPORO_INLINE void store_as(Item<kType>* out, Floats x, int count) {
  if constexpr (kType == DType::float32) {
    store_first(out, x, count);
  } else {
    const LaneHalves halves = to_halves<kType>(x);
#if defined(__AVX512F__) && !defined(SPORO_SANITIZE)
    const uint16_t mask = (1u << count) - 1;
    asm("vmovdqu16 %1, %0%{%2%}" : "+m"(*reinterpret_cast<LaneHalves*>(out)) : "v"(halves), "Yk"(mask));
#else
    SPORO_UNROLL
    for (int piece = kLanes; piece > 0; piece /= 2) {
      const int done = count & -2 * piece;
      if (count & piece) __builtin_memcpy(out + done, reinterpret_cast<const uint16_t*>(&halves) + done, 2 * piece);
    }
#endif
  }
}

}  // namespace sporo::simd::SPORO_ISA
