// Float32 functions of whole vectors, good to a few units in the last place.
#pragma once

#include "simd/vector.h"

namespace sporo::simd::SPORO_ISA {

// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
constexpr float kLn2High = 0x1.62ep-1f, kLn2Low = 0.693147180559945309 - 0x1.62ep-1;

SPORO_INLINE Floats magnitude(Floats x) { return bit_cast<Floats>(bit_cast<Bits>(x) & 0x7fffffffu); }

SPORO_INLINE Floats with_sign(Floats size, Floats sign) {
  return bit_cast<Floats>(bit_cast<Bits>(magnitude(size)) | (bit_cast<Bits>(sign) & 0x80000000u));
}

SPORO_INLINE Floats at_most(Floats x, float limit) { return x > limit ? splat(limit) : x; }  // keeps a NaN

// Coefficients come lowest power first.
template <class... Rest>
SPORO_INLINE Floats polynomial(Floats x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return polynomial(x, rest...) * x + first;
  }
}

SPORO_INLINE Floats power_of_two(Int32s n) { return bit_cast<Floats>((bit_cast<Bits>(n) + 127) << 23); }

// exp(x) = 2^exponent * (1 + fraction)
struct Exponential {
  Int32s exponent;
  Floats fraction;
};

SPORO_INLINE Exponential split_exp(Floats x) {
  constexpr float kRounder = 0x1.8p23f;  // adding it leaves the nearest integer in the low bits
  const Floats shifted = x * 1.44269504f + kRounder, n = shifted - kRounder;
  const Floats r = x - n * kLn2High - n * kLn2Low;
  const Floats series = polynomial(r, 1.f / 2, 1.f / 6, 1.f / 24, 1.f / 120, 1.f / 720, 1.f / 5040);
  return {bit_cast<Int32s>(bit_cast<Bits>(shifted) - bit_cast<uint32_t>(kRounder)), r * r * series + r};
}

SPORO_INLINE Floats exp(Floats x) {
  const Int32s vanishes = x < -104.f;  // masked logits are common, and underflow is slow on some processors
  const auto [exponent, fraction] = split_exp(vanishes ? Floats{} : at_most(x, 89.f));
  const Int32s half = exponent >> 1;  // two factors reach both the subnormals and infinity
  return vanishes ? Floats{} : (fraction + 1.f) * power_of_two(half) * power_of_two(exponent - half);
}

// Weights and gradients below this become zero, so that no product of them is a subnormal number, which can be slow.
constexpr float kNegligible = 0x1p-100f;

// exp(x) for x up to 0, or zero where that is negligible.
SPORO_INLINE Floats decay(Floats x) {
  const auto [exponent, fraction] = split_exp(x);
  const Floats scale = power_of_two(exponent);
  return x < -69.3f ? Floats{} : scale * fraction + scale;
}

SPORO_INLINE Floats log(Floats x) {
  constexpr uint32_t kRootHalf = 0x3f3504f3;
  const Int32s subnormal = x < 0x1p-126f;
  const Bits bits = bit_cast<Bits>(subnormal ? x * 0x1p24f : x) - kRootHalf;
  // x = 2^n * (1 + f) with 1 + f between the roots of 1/2 and 2, and log(1 + f) = 2 atanh(s).
  const Floats n = __builtin_convertvector((bit_cast<Int32s>(bits) >> 23) - (subnormal & 24), Floats);
  const Floats f = bit_cast<Floats>((bits & 0x7fffff) + kRootHalf) - 1.f;
  const Floats s = f / (f + 2.f), z = s * s;
  const Floats tail = s * (f - z * polynomial(z, 2.f / 3, 2.f / 5, 2.f / 7, 2.f / 9));
  const Floats result = n * kLn2High + (f - (tail - n * kLn2Low));
  const Floats special = x == 0.f ? splat(-kInfinity) : x < 0.f ? splat(__builtin_nanf("")) : x;
  return ((x > 0.f) & (x < kInfinity)) ? result : special;
}

SPORO_INLINE Floats tanh(Floats x) {
  const auto [exponent, fraction] = split_exp(2.f * at_most(magnitude(x), 10.f));
  const Floats scale = power_of_two(exponent), expm1 = scale * fraction + (scale - 1.f);
  return with_sign(expm1 / (expm1 + 2.f), x);
}

SPORO_INLINE Floats sigmoid(Floats x) {
  const Floats small = exp(-magnitude(x));
  return (x < 0.f ? small : splat(1.f)) / (small + 1.f);
}

// The polynomials are fits of erf(x) / x - 1 on [0, 1] and of log(erfc(1 + t)) on [0, 3].
SPORO_INLINE Floats erf(Floats x) {
  const Floats size = at_most(magnitude(x), 4.f);
  const Floats near = size + size * polynomial(size * size, 1.283791658e-1f, -3.761262667e-1f, 1.128359472e-1f,
                                               -2.685421201e-2f, 5.189087423e-3f, -8.016864286e-4f, 7.875875061e-5f);
  const auto [exponent, fraction] =
      split_exp(polynomial(size - 1.f, -1.849605511f, -2.638967434f, -8.431084130e-1f, -4.155608932e-2f,
                           1.002853892e-2f, -1.991370593e-3f, 2.786340644e-4f, -1.958554951e-5f));
  return with_sign(size >= 1.f ? 1.f - (fraction + 1.f) * power_of_two(exponent) : near, x);
}

constexpr float kLargestReducedAngle = 0x1p20f;

// sin(x + quarter_turns * pi / 2), for x up to kLargestReducedAngle.
SPORO_INLINE Floats sine(Floats x, uint32_t quarter_turns) {
  using Doubles = Vector<double, kLanes>;
  constexpr float kRounder = 0x1.8p23f;
  constexpr double kHalfPiHigh = 0x1.921fb544p0, kHalfPiLow = 0x1.0b4611a626331p-34;
  const Floats shifted = x * 0.636619772f + kRounder;
  const Doubles n = __builtin_convertvector(shifted - kRounder, Doubles);
  const Floats r =
      __builtin_convertvector(__builtin_convertvector(x, Doubles) - n * kHalfPiHigh - n * kHalfPiLow, Floats);
  const Floats z = r * r;
  const Floats odd =
      with_sign(r + r * z * polynomial(z, -1.f / 6, 1.f / 120, -1.f / 5040, 1.f / 362880, -1.f / 39916800), r);
  const Floats even = polynomial(z, 1.f, -1.f / 2, 1.f / 24, -1.f / 720, 1.f / 40320, -1.f / 3628800);
  const Bits quadrant = bit_cast<Bits>(shifted) + quarter_turns;
  return bit_cast<Floats>(bit_cast<Bits>((quadrant & 1) != 0 ? even : odd) ^ (quadrant >> 1 << 31));
}

SPORO_INLINE Floats round_to_even(Floats x) {
  const Floats size = magnitude(x);
  return with_sign(size < 0x1p23f ? size + 0x1p23f - 0x1p23f : size, x);
}

SPORO_INLINE Floats floor(Floats x) {
  const Floats nearest = round_to_even(x);
  return nearest > x ? nearest - 1.f : nearest;
}

SPORO_INLINE Floats ceil(Floats x) { return -floor(-x); }
SPORO_INLINE Floats trunc(Floats x) { return with_sign(floor(magnitude(x)), x); }

}  // namespace sporo::simd::SPORO_ISA
