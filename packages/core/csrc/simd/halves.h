// Widening float16 and bfloat16.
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

// Of kLanes items. Every processor that has AVX2 also converts vectors of float16.
template <DType kType>
SPORO_INLINE Floats widened_halves(const uint16_t* in) {
  Floats wide{};
#ifdef SPORO_X86_VECTORS
  const auto& halves = *reinterpret_cast<const uint16_t(*)[kLanes]>(in);
  if constexpr (kType == DType::float16) {
    asm("vcvtph2ps %1, %0" : "=v"(wide) : "m"(halves));
  } else {
    asm("vpmovzxwd %1, %0" : "=v"(wide) : "m"(halves));
  }
#else
  for (int i = 0; i < kLanes; ++i) wide[i] = kType == DType::float16 ? from_float16(in[i]) : bit_cast<float>(+in[i]);
#endif
  return kType == DType::float16 ? wide : bit_cast<Floats>(bit_cast<Bits>(wide) << 16);
}

}  // namespace sporo::simd::SPORO_ISA
