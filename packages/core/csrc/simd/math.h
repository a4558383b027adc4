// Functions of whole vectors of float32 or float64, good to a few units in the last place. These are the ones that
// many kernels use; elementary.h has the rest.
#pragma once

#include "simd/coefficients.h"
#include "simd/vector.h"

namespace sporo::simd::SPORO_ISA {

template <class T>
struct Format;

// ln 2 comes in two parts. The first has so few bits that its product with an exponent is exact.
template <>
struct Format<float> {
  using Word = uint32_t;
  static constexpr int kFractionBits = 23, kBias = 127;
  static constexpr float kWhole = 0x1p23f, kSmallestNormal = 0x1p-126f;  // from kWhole on, all numbers are integers
  static constexpr float kLn2High = 0x1.62ep-1f, kLn2Low = 0.693147180559945309 - 0x1.62ep-1;
  static constexpr float kExpVanishes = -104, kExpOverflows = 89;
};

template <>
struct Format<double> {
  using Word = uint64_t;
  static constexpr int kFractionBits = 52, kBias = 1023;
  static constexpr double kWhole = 0x1p52, kSmallestNormal = 0x1p-1022;
  static constexpr double kLn2High = 0x1.62e42feep-1, kLn2Low = 0x1.a39ef35793c76p-33;
  static constexpr double kExpVanishes = -746, kExpOverflows = 710;
};

template <class V>
using ItemOf = decltype(+V{}[0]);
template <class V>
using IntegersOf = decltype(V{} < V{});  // also the type of a mask
template <class V>
using WordsOf = Vector<typename Format<ItemOf<V>>::Word>;

// Opens a function of a vector type V, whose items are T.
#define SPORO_OF_VECTORS                                       \
  template <class V, class T = ItemOf<V>, class F = Format<T>> \
  SPORO_INLINE

// Adding it leaves the nearest integer in the low bits.
template <class T>
constexpr T kRounder = Format<T>::kWhole * T(1.5);

SPORO_OF_VECTORS WordsOf<V> bits_of(V x) { return bit_cast<WordsOf<V>>(x); }
SPORO_OF_VECTORS V magnitude(V x) { return bit_cast<V>(bits_of(x) & ~bits_of(splat(T(-0.0)))); }
SPORO_OF_VECTORS WordsOf<V> sign_bit(V x) { return bits_of(x) & bits_of(splat(T(-0.0))); }
SPORO_OF_VECTORS V with_sign(V size, V sign) { return bit_cast<V>(bits_of(magnitude(size)) | sign_bit(sign)); }

// Runs an x86 instruction that compilers do not choose by themselves, in its form for V's items.
#define SPORO_INSTRUCTION(name, result, first, second)                  \
  if constexpr (sizeof(result[0]) == 4) {                               \
    asm(name "ps %2, %1, %0" : "=v"(result) : "v"(first), "v"(second)); \
  } else {                                                              \
    asm(name "pd %2, %1, %0" : "=v"(result) : "v"(first), "v"(second)); \
  }

#if defined(__AVX512F__) || (defined(__AVX2__) && SPORO_VECTOR_BYTES == 32)
#define SPORO_X86_VECTORS
#endif

// These keep a NaN.
SPORO_OF_VECTORS V at_most(V x, ItemOf<V> limit) {
#ifdef SPORO_X86_VECTORS
  SPORO_INSTRUCTION("vmin", x, splat(limit), x)
  return x;
#else
  return x > limit ? splat(limit) : x;
#endif
}

SPORO_OF_VECTORS V at_least(V x, ItemOf<V> limit) {
#ifdef SPORO_X86_VECTORS
  SPORO_INSTRUCTION("vmax", x, splat(limit), x)
  return x;
#else
  return x < limit ? splat(limit) : x;
#endif
}

// Coefficients come lowest power first.
template <class V, class... Rest>
SPORO_INLINE V polynomial(V x, ItemOf<V> first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return polynomial(x, rest...) * x + first;
  }
}

// Of every kStep-th coefficient from kFirst on.
template <int kFirst, int kStep, class V, int kCount>
SPORO_INLINE V horner(V x, const ItemOf<V> (&coefficients)[kCount]) {
  if constexpr (kFirst + kStep >= kCount) {
    return splat(coefficients[kFirst]);
  } else {
    return horner<kFirst + kStep, kStep>(x, coefficients) * x + coefficients[kFirst];
  }
}

// A long one runs as two chains, of its even and its odd terms, so that neither waits for the other.
template <class V, int kCount>
SPORO_INLINE V polynomial(V x, const ItemOf<V> (&coefficients)[kCount]) {
  if constexpr (kCount < 10) return horner<0, 1>(x, coefficients);
  return (horner<2, 2>(x * x, coefficients) * x + horner<1, 2>(x * x, coefficients)) * x + coefficients[0];
}

template <class V, class F = Format<ItemOf<V>>>
SPORO_INLINE V power_of_two(IntegersOf<V> n) {
  return bit_cast<V>((bit_cast<WordsOf<V>>(n) + F::kBias) << F::kFractionBits);
}

// The integer that a sum with kRounder holds.
SPORO_OF_VECTORS IntegersOf<V> integer_in(V shifted) {
  return bit_cast<IntegersOf<V>>(bits_of(shifted) - bits_of(splat(kRounder<T>)));
}

// x * 2^n, which may be subnormal or infinite.
SPORO_OF_VECTORS V times_power_of_two(V x, IntegersOf<V> n) {
#ifdef __AVX512DQ__
  SPORO_INSTRUCTION("vscalef", x, x, __builtin_convertvector(n, V))
  return x;
#else
  return x * power_of_two<V>(n >> 1) * power_of_two<V>(n - (n >> 1));
#endif
}

// 2^exponent * (1 + fraction)
template <class V>
struct Scaled {
  IntegersOf<V> exponent;
  V fraction;

  SPORO_INLINE V value() const { return times_power_of_two(fraction + 1, exponent); }
};

// exp(x) - 1, for x within log(2) / 2 of zero.
SPORO_OF_VECTORS V small_expm1(V x) { return x * x * polynomial(x, Fits<T>::kExp) + x; }

// Of x + rest, where the rest is a small correction.
SPORO_OF_VECTORS Scaled<V> split_exp(V x, V rest = -V{}) {
  const V shifted = x * T(1.4426950408889634) + kRounder<T>, n = shifted - kRounder<T>;
  return {integer_in(shifted), small_expm1(x - n * F::kLn2High - n * F::kLn2Low + rest)};
}

SPORO_OF_VECTORS V exp(V x) {
  const auto vanishes = x < F::kExpVanishes;  // masked logits are common, and underflow is slow on some processors
  const V result = split_exp(vanishes ? V{} : at_most(x, F::kExpOverflows)).value();
  return vanishes ? V{} : result;
}

// Weights and gradients below this become zero, so that no product of them is a subnormal number, which can be slow.
constexpr float kNegligible = 0x1p-100f;

// exp(x) for x up to 0, or zero where that is negligible.
SPORO_INLINE Floats decay(Floats x) {
  const auto [exponent, fraction] = split_exp(x);
  const Floats scale = power_of_two<Floats>(exponent);
  return x < -69.3f ? Floats{} : scale * fraction + scale;
}
SPORO_INLINE Vector<double> decay(Vector<double> x) { return exp(x); }

// A positive normal number, with 1 + fraction between the roots of 1/2 and 2.
SPORO_OF_VECTORS Scaled<V> split_normal(V x) {
  const WordsOf<V> root_half = bits_of(splat(T(0.7071067811865476))), bits = bits_of(x) - root_half;
  const WordsOf<V> fraction = bits & ((typename F::Word{1} << F::kFractionBits) - 1);
  return {bit_cast<IntegersOf<V>>(bits) >> F::kFractionBits, bit_cast<V>(fraction + root_half) - 1};
}

SPORO_OF_VECTORS Scaled<V> split_positive(V x) {
  const auto is_subnormal = x < F::kSmallestNormal;
  const auto [exponent, fraction] = split_normal(is_subnormal ? x * F::kWhole : x);
  return {is_subnormal ? exponent - F::kFractionBits : exponent, fraction};
}

template <class V, class T = ItemOf<V>>
SPORO_INLINE V small_integers_as(IntegersOf<V> n) {
  if constexpr (sizeof(T) == 4) return __builtin_convertvector(n, V);
  return bit_cast<V>(bit_cast<WordsOf<V>>(n) + bits_of(splat(kRounder<T>))) - kRounder<T>;  // AVX2 has no instruction
}

// f - log(1 + f), from log(1 + f) = 2 atanh(s).
SPORO_OF_VECTORS V log_shortfall(V f) {
  const V s = f / (f + 2), z = s * s;
  return s * (f - z * polynomial(z, Fits<T>::kLog));
}

SPORO_OF_VECTORS V log(Scaled<V> x) {
  const V n = small_integers_as<V>(x.exponent);
  return n * F::kLn2High + (x.fraction - (log_shortfall(x.fraction) - n * F::kLn2Low));
}

// A logarithm of x, given what it is if x is positive and finite.
SPORO_OF_VECTORS V with_limits_of_log(V x, V result) {
  const V unless_positive = x == 0 ? splat(T(-kInfinity)) : splat(T(__builtin_nanf("")));
  return x > 0 ? (x < T(kInfinity) ? result : x) : unless_positive;
}

SPORO_OF_VECTORS V log(V x) { return with_limits_of_log(x, log(split_positive(x))); }

SPORO_OF_VECTORS V tanh(V x) {
  const auto [exponent, fraction] = split_exp(2 * at_most(magnitude(x), sizeof(T) == 4 ? 10 : 20));
  const V scale = power_of_two<V>(exponent), expm1 = scale * fraction + (scale - 1);
  return with_sign(expm1 / (expm1 + 2), x);
}

SPORO_OF_VECTORS V sigmoid(V x) {
  const V small = exp(-magnitude(x));
  return (x < 0 ? small : splat(T(1))) / (small + 1);
}

}  // namespace sporo::simd::SPORO_ISA
