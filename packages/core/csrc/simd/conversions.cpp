// Conversions between the types of memory and those of registers. They touch exactly `count` items.
#include "simd/vector.h"

namespace sporo::simd::SPORO_ISA {
namespace {

template <class From, class To, To (*convert)(From)>
bool map(const Step& step, void* const* values, int64_t count) {
  const From* in = static_cast<const From*>(values[step.arguments[0]]);
  To* out = static_cast<To*>(values[step.result]);
  for (int64_t i = 0; i < count; ++i) out[i] = convert(in[i]);
  return true;
}

template <class From, class To>
SPORO_INLINE To cast(From x) {
  return static_cast<To>(x);
}

template <class From, class To>
SPORO_INLINE To is_nonzero(From x) {
  return x != 0;
}

template <class From>
SPORO_INLINE int64_t saturate(From x) {
  constexpr From kLimit = 0x1p63;
  return x != x ? 0 : x >= kLimit ? INT64_MAX : x <= -kLimit ? INT64_MIN : static_cast<int64_t>(x);
}

SPORO_INLINE float from_bfloat16(uint16_t half) { return bit_cast<float>(uint32_t{half} << 16); }

SPORO_INLINE uint16_t to_bfloat16(float x) {
  const uint32_t bits = bit_cast<uint32_t>(x);
  return (x != x ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

constexpr uint32_t kExponentGap = (127 - 15) << 23;  // between the biases of float32 and float16

SPORO_INLINE float from_float16(uint16_t half) {
  const int32_t magnitude = half & 0x7fff;
  const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 2 * kExponentGap : kExponentGap);
  const uint32_t subnormal = bit_cast<uint32_t>(magnitude * 0x1p-24f);
  return bit_cast<float>((magnitude < 0x400 ? subnormal : normal) | uint32_t{half} >> 15 << 31);
}

SPORO_INLINE uint16_t to_float16(float x) {
  const float size = __builtin_fabsf(x);
  const uint32_t bits = bit_cast<uint32_t>(size);
  const uint32_t normal = (bits - kExponentGap + 0xfff + (bits >> 13 & 1)) >> 13;
  const uint32_t subnormal = bit_cast<uint32_t>(size + 0.5f) & 0x7ff;  // floats near 0.5 are 2^-24 apart
  const uint32_t finite = size < 0x1p-14f ? subnormal : min(normal, 0x7c00u);
  return (x != x ? 0x7e00 : finite) | bit_cast<uint32_t>(x) >> 31 << 15;
}

template <class From, class To>
constexpr Operation kCast = map<From, To, cast<From, To>>;
template <class From, class To>
constexpr Operation kTruth = map<From, To, is_nonzero<From, To>>;

struct Conversion {
  DType from, to;
  Operation operation;
};

constexpr Conversion kConversions[] = {
    {DType::float32, DType::float64, kCast<float, double>},
    {DType::float32, DType::int64, map<float, int64_t, saturate<float>>},
    {DType::float32, DType::float16, map<float, uint16_t, to_float16>},
    {DType::float32, DType::bfloat16, map<float, uint16_t, to_bfloat16>},
    {DType::float32, DType::boolean, kTruth<float, uint8_t>},
    {DType::float64, DType::float32, kCast<double, float>},
    {DType::float64, DType::int64, map<double, int64_t, saturate<double>>},
    {DType::float64, DType::boolean, kTruth<double, uint8_t>},
    {DType::int64, DType::float32, kCast<int64_t, float>},
    {DType::int64, DType::float64, kCast<int64_t, double>},
    {DType::int64, DType::boolean, kTruth<int64_t, uint8_t>},
    {DType::int64, DType::int8, kCast<int64_t, uint8_t>},
    {DType::int64, DType::uint8, kCast<int64_t, uint8_t>},
    {DType::int64, DType::int16, kCast<int64_t, uint16_t>},
    {DType::int64, DType::uint16, kCast<int64_t, uint16_t>},
    {DType::int64, DType::int32, kCast<int64_t, uint32_t>},
    {DType::int64, DType::uint32, kCast<int64_t, uint32_t>},
    {DType::float16, DType::float32, map<uint16_t, float, from_float16>},
    {DType::bfloat16, DType::float32, map<uint16_t, float, from_bfloat16>},
    {DType::boolean, DType::int64, kTruth<uint8_t, int64_t>},
    {DType::int8, DType::int64, kCast<int8_t, int64_t>},
    {DType::uint8, DType::int64, kCast<uint8_t, int64_t>},
    {DType::int16, DType::int64, kCast<int16_t, int64_t>},
    {DType::uint16, DType::int64, kCast<uint16_t, int64_t>},
    {DType::int32, DType::int64, kCast<int32_t, int64_t>},
    {DType::uint32, DType::int64, kCast<uint32_t, int64_t>},
    // Masks, pixels and labels skip the way through int64.
    {DType::boolean, DType::float32, kTruth<uint8_t, float>},
    {DType::uint8, DType::float32, kCast<uint8_t, float>},
    {DType::int32, DType::float32, kCast<int32_t, float>},
};

Operation conversion(DType from, DType to) {
  for (const Conversion& each : kConversions) {
    if (each.from == from && each.to == to) return each.operation;
  }
  return nullptr;
}

}  // namespace

void add_conversions(Routines& routines) { routines.conversion = conversion; }

}  // namespace sporo::simd::SPORO_ISA
