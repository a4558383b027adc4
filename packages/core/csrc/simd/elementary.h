// The functions that only element-wise loops use. A lane's result never depends on the other lanes.
#pragma once

#include "simd/math.h"

namespace sporo::simd::SPORO_ISA {

using Float64s = Vector<double>;

template <class Mask>
SPORO_INLINE bool any_lane(Mask mask) {
#if defined(__AVX512DQ__)
  return __builtin_ia32_cvtd2mask512(bit_cast<Int32s>(mask));
#elif defined(SPORO_X86_VECTORS)
  return __builtin_ia32_movmskps256(bit_cast<Floats>(mask));
#else
  uint64_t joined = 0;
  for (int i = 0; i < kLanes / 2; ++i) joined |= bit_cast<Vector<uint64_t>>(mask)[i];
  return joined;
#endif
}

// The compiler turns this loop into one instruction, where the processor has it.
template <class V, class Function>
SPORO_INLINE V on_each_lane(Function function, V a, V b = V{}, V c = V{}) {
  constexpr int kCount = sizeof a / sizeof a[0];
  ItemOf<V> first[kCount], second[kCount], third[kCount];
  store(first, a), store(second, b), store(third, c);
#pragma GCC unroll 1
  for (int i = 0; i < kCount; ++i) first[i] = function(first[i], second[i], third[i]);
  return load(first);
}

#define SPORO_FROM_C(name, c_name)           \
  SPORO_OF_VECTORS V name(V x) {             \
    return on_each_lane(                     \
        [](T x, T, T) -> T {                 \
          if constexpr (sizeof x == 4)       \
            return __builtin_##c_name##f(x); \
          else                               \
            return __builtin_##c_name(x);    \
        },                                   \
        x);                                  \
  }
SPORO_FROM_C(sqrt, sqrt)
SPORO_FROM_C(floor, floor)
SPORO_FROM_C(ceil, ceil)
SPORO_FROM_C(trunc, trunc)
SPORO_FROM_C(round_to_even, rint)

SPORO_INLINE Floats fma(Floats a, Floats b, Floats c) {
  return on_each_lane([](float a, float b, float c) { return __builtin_fmaf(a, b, c); }, a, b, c);
}
SPORO_INLINE Float64s fma(Float64s a, Float64s b, Float64s c) {
  return on_each_lane([](double a, double b, double c) { return __builtin_fma(a, b, c); }, a, b, c);
}

#if defined(__FMA__) || defined(__aarch64__)
constexpr bool kHasFma = true;
#else
constexpr bool kHasFma = false;  // what depends on it is left to the C library
#endif

// Puts function(a, b) in the lanes whose operands the vector form cannot take.
template <class V>
__attribute__((noinline, cold)) V mended(V result, IntegersOf<V> is_rare, double function(double, double), V a, V b) {
  for (unsigned i = 0; i < sizeof a / sizeof a[0]; ++i) {
    if (is_rare[i]) result[i] = function(a[i], b[i]);
  }
  return result;
}

// Half of a vector of float32. GCC would convert it a quarter at a time.
template <int kFirst>
SPORO_INLINE Float64s widened(Floats x) {
  const Vector<float, kLanes / 2> half = picked<kLanes / 2, kFirst>(x, x);
#ifdef SPORO_X86_VECTORS
  Float64s wide;
  asm("vcvtps2pd %1, %0" : "=v"(wide) : "v"(half));
  return wide;
#else
  return __builtin_convertvector(half, Float64s);
#endif
}

// Runs a function of float64 on both halves of vectors of float32.
template <class Function, class... Operands>
SPORO_INLINE Floats in_double(Function function, Operands... operands) {
  using Half = Vector<float, kLanes / 2>;
  return picked<kLanes, 0>(__builtin_convertvector(function(widened<0>(operands)...), Half),
                           __builtin_convertvector(function(widened<kLanes / 2>(operands)...), Half));
}

// Remainders and roots

// It is exact. A rounded quotient can be one too large, but not too small.
SPORO_OF_VECTORS V fmod(V a, V b) {
  const auto from_library = [](double a, double b) { return __builtin_fmod(a, b); };
  if constexpr (!kHasFma) return mended(a, ~IntegersOf<V>{}, from_library, a, b);
  const V size = magnitude(a), step = magnitude(b), quotient = size / step;
  const V rest = fma(-(quotient + F::kWhole - F::kWhole), step, size);
  const V result = size < step ? a : with_sign(rest < 0 ? rest + step : rest, a);
  const auto is_huge = quotient >= F::kWhole;
  return any_lane(is_huge) ? mended(result, is_huge, from_library, a, b) : result;
}

// Whether a remainder is not zero, and has another sign than its divisor.
SPORO_OF_VECTORS IntegersOf<V> opposes(V rest, V b) { return (b < 0 ? rest : -rest) > 0; }

// The remainder has the divisor's sign, and the quotient matches it.
SPORO_OF_VECTORS V remainder(V a, V b) {
  const V rest = fmod(a, b);
  return with_sign(opposes(rest, b) ? rest + b : rest, b);
}

SPORO_OF_VECTORS V floor_divide(V a, V b) {
  const V rest = fmod(a, b), towards_zero = (b == 0 ? a : a - rest) / b;
  const V nearly_whole = opposes(rest, b) ? towards_zero - 1 : towards_zero, below = floor(nearly_whole);
  const V zero = bit_cast<V>(sign_bit(a) ^ sign_bit(b));
  return nearly_whole == 0 ? zero : nearly_whole - below > T(0.5) ? below + 1 : below;
}

// A power of two brings the squares into range. An infinity wins over a NaN.
SPORO_OF_VECTORS V hypot(V a, V b) {
  constexpr T kFar = sizeof(T) == 4 ? 0x1p45 : 0x1p300;
  const V x = magnitude(a), y = magnitude(b), top = x > y ? x : y, up = splat(kFar * kFar), down = 1 / up;
  const V scale = top > kFar       ? down
                  : top < 1 / kFar ? up
                                   : V{} + 1,
          back = top > kFar       ? up
                 : top < 1 / kFar ? down
                                  : V{} + 1;
  const V size = sqrt((x * scale) * (x * scale) + (y * scale) * (y * scale)) * back;
  return x == T(kInfinity) ? x : y == T(kInfinity) ? y : size;
}

// Exponentials and logarithms

// An odd function that is x itself near zero, where its formula may lose a subnormal number or the sign of zero.
SPORO_OF_VECTORS V unless_tiny(V x, V result) { return magnitude(x) < T(0.25) / F::kWhole ? x : result; }

SPORO_OF_VECTORS V expm1(V x) {
  const auto [exponent, fraction] = split_exp(at_least(at_most(x, F::kExpOverflows), -40));
  const V half = power_of_two<V>(exponent - 1);  // the whole may overflow
  return unless_tiny(x, 2 * (half * fraction + (half - T(0.5))));
}

SPORO_OF_VECTORS V exp2(V x) {
  x = at_least(at_most(x, F::kBias + 2), -F::kBias - F::kFractionBits - 2);
  const V shifted = x + kRounder<T>, rest = x - (shifted - kRounder<T>);
  return Scaled<V>{integer_in(shifted), small_expm1(rest * T(0.6931471805599453))}.value();
}

// 1 + x, with what the sum rounds away.
SPORO_OF_VECTORS Scaled<V> split_one_plus(V x) {
  const V sum = x + 1, lost = x - (sum - 1);
  const auto [exponent, fraction] = split_normal(sum);
  return {exponent, x < F::kWhole ? fraction + lost * power_of_two<V>(-exponent) : fraction};
}

SPORO_OF_VECTORS V log1p(V x) { return unless_tiny(x, with_limits_of_log(x + 1, log(split_one_plus(x)))); }

// To a base in which the logarithm of 2 is high + low, and that of e is `scale`. Powers of the base come out exact.
SPORO_OF_VECTORS V logarithm(V x, double high, double low, double scale) {
  const auto [exponent, f] = split_positive(x);
  const V n = small_integers_as<V>(exponent);
  return with_limits_of_log(x, n * T(high) + (f * T(scale) + (n * T(low) - log_shortfall(f) * T(scale))));
}

SPORO_OF_VECTORS V log2(V x) { return logarithm(x, 1, 0, 1.4426950408889634); }
SPORO_OF_VECTORS V log10(V x) { return logarithm(x, 0x1.344p-2, 4.605038981195214e-06, 0.4342944819032518); }

// 2^x to about 30 bits, for results within float32's range.
SPORO_INLINE Float64s wide_exp2(Float64s x) {
  const Float64s shifted = x + kRounder<double>, rest = x - (shifted - kRounder<double>);
  return (rest * polynomial(rest, WideFits::kExp2) + 1) * power_of_two<Float64s>(integer_in(shifted));
}

SPORO_INLINE Floats positive_pow(Floats x, Floats y) {
  const auto of_parts = [](Float64s n, Float64s f, Float64s y) {
    const Float64s s = f / (f + 2), log2 = s * polynomial(s * s, WideFits::kLog2) + n;
    return wide_exp2(at_least(at_most(log2 * y, 200), -200));
  };
  const auto [exponent, fraction] = split_positive(x);
  return in_double(of_parts, with_limits_of_log(x, small_integers_as<Floats>(exponent)), fraction, y);
}

// A number with twice the digits: a rounded result, and what the rounding lost.
struct Doubled {
  Float64s high, low;
};

SPORO_INLINE Doubled exact_sum(Float64s larger, Float64s smaller) {
  const Float64s sum = larger + smaller;
  return {sum, smaller - (sum - larger)};
}

SPORO_INLINE Doubled times(Doubled a, Float64s b) {
  const Float64s product = fma(a.high, b, Float64s{});  // a plain product could be merged into a later sum
  return {product, fma(a.high, b, -product) + a.low * b};
}

// To about 64 bits, from log(1 + f) = 2s + 2/3 s^3 + ..., where s = f / (2 + f).
SPORO_INLINE Doubled doubled_log(Float64s x) {
  using F = Format<double>;
  const auto [exponent, f] = split_positive(x);
  const Doubled divisor = exact_sum(splat(2.0), f);
  const Float64s n = small_integers_as<Float64s>(exponent), inverse = 1 / divisor.high;
  const Float64s s = fma(f, inverse, Float64s{}), z = s * s;
  const Float64s lost = (fma(-s, divisor.high, f) - s * divisor.low) * inverse;
  const Doubled cube = times(times({s, -Float64s{}}, s), s), cubic = times(cube, splat(2.0 / 3));
  const Doubled linear = exact_sum(n * F::kLn2High, 2 * s), leading = exact_sum(linear.high, cubic.high);
  const Float64s corrections = linear.low + leading.low + cubic.low + 2 * lost * (1 + z + z * z) + n * F::kLn2Low;
  const Float64s tail = z * polynomial(z, Fits<double>::kLogTail) + 0x1p-53 / 3;  // with what 2.0 / 3 lacks
  return exact_sum(leading.high, cube.high * tail + corrections);
}

SPORO_INLINE Float64s positive_pow(Float64s x, Float64s y) {
  using F = Format<double>;
  if constexpr (!kHasFma) return mended(x, x == x, [](double x, double y) { return __builtin_pow(x, y); }, x, y);
  const Doubled log = doubled_log(x), power = times({with_limits_of_log(x, log.high), log.low}, y);
  const Float64s limited = at_least(at_most(power.high, F::kExpOverflows), F::kExpVanishes);
  const Float64s shifted = limited * 1.4426950408889634 + kRounder<double>, n = shifted - kRounder<double>;
  const Float64s low = limited == power.high ? power.low : Float64s{};
  const Doubled r = exact_sum(limited - n * F::kLn2High, low - n * F::kLn2Low), sum = exact_sum(splat(1.0), r.high);
  const Float64s rest = r.high * r.high * polynomial(r.high, Fits<double>::kExp) + (r.low * sum.high + sum.low);
  return times_power_of_two(sum.high + rest, integer_in(shifted));
}

// A power that the type holds exactly comes out exact.
SPORO_OF_VECTORS V pow(V x, V y) {
  const V size = magnitude(x);
  V result = positive_pow(size, y);
  if (any_lane(bit_cast<IntegersOf<V>>(x) < 0)) {
    const V half = y * T(0.5), of_odd = with_sign(result, x);
    const V of_fraction = (size == T(kInfinity) ? V{} : x) < 0 ? splat(T(__builtin_nanf(""))) : result;
    result = round_to_even(y) == y ? (round_to_even(half) == half ? result : of_odd) : of_fraction;
  }
  const V base = magnitude(y) == T(kInfinity) ? size : x;
  return (y == 0 ? splat(T(1)) : base) == 1 ? splat(T(1)) : result;
}

// Hyperbolic functions

// exp(|x|) / 2 + offset / 2, which is finite as long as sinh and cosh are.
SPORO_OF_VECTORS V half_exp(V x, ItemOf<V> offset) {
  const auto [exponent, fraction] = split_exp(at_most(magnitude(x), F::kExpOverflows + T(0.7)));
  const V quarter = power_of_two<V>(exponent - 2);
  return 2 * (quarter * fraction + (quarter + offset / 4));
}

SPORO_OF_VECTORS V sinh(V x) {
  const V half_expm1 = half_exp(x, -1), finite = at_most(half_expm1, F::kWhole);
  return unless_tiny(x, with_sign(half_expm1 + finite / (2 * finite + 1), x));
}

SPORO_OF_VECTORS V cosh(V x) {
  const V half = half_exp(x, 0);
  return half + T(0.25) / half;
}

// log(1 + excess), or log(2x) where x is so large that the excess may have overflowed.
SPORO_OF_VECTORS V area(V x, V excess) {
  const auto is_large = x > F::kWhole;
  const auto [exponent, fraction] = split_one_plus(is_large ? x : excess);
  return x < T(kInfinity) ? log(Scaled<V>{is_large ? exponent + 1 : exponent, fraction}) : x;
}

SPORO_OF_VECTORS V asinh(V x) {
  const V size = magnitude(x), square = x * x;
  return unless_tiny(x, with_sign(area(size, size + square / (1 + sqrt(square + 1))), x));
}

SPORO_OF_VECTORS V acosh(V x) {
  const V above = x - 1, result = area(x, above + sqrt(above * above + 2 * above));
  return x < 1 ? splat(T(__builtin_nanf(""))) : result;
}

SPORO_OF_VECTORS V atanh(V x) {
  const V size = magnitude(x), excess = 2 * size / (1 - size);
  return unless_tiny(x, with_sign(T(0.5) * with_limits_of_log(excess + 1, log(split_one_plus(excess))), x));
}

// Circular functions

constexpr double kHalfPi = 1.5707963267948966;
constexpr float kLargestReducedAngle = 0x1p20f;

// x - n * pi / 2. Each part of pi / 2 but the last has 33 bits, so that its product with n is exact.
SPORO_INLINE Floats less_quarter_turns(Floats x, Floats n) {
  return in_double([](Float64s x, Float64s n) { return x - n * 0x1.921fb544p0 - n * 0x1.0b4611a626331p-34; }, x, n);
}
SPORO_INLINE Float64s less_quarter_turns(Float64s x, Float64s n) {
  return x - n * 0x1.921fb544p0 - n * 0x1.0b4611a6p-34 - n * 0x1.3198a2e037073p-69;
}

// of_reduced(r, quadrant), where x = quadrant * pi / 2 + r.
template <class V, class Function, class T = ItemOf<V>>
SPORO_INLINE V periodic(V x, double of_huge(double, double), Function of_reduced) {
  const V shifted = x * T(1 / kHalfPi) + kRounder<T>;
  const V result = of_reduced(less_quarter_turns(x, shifted - kRounder<T>), bits_of(shifted));
  const auto is_huge = magnitude(x) > kLargestReducedAngle;
  return any_lane(is_huge) ? mended(result, is_huge, of_huge, x, x) : result;
}

// x + x^3 P(x^2), for a polynomial that keeps the sign of x.
template <class V, int kCount>
SPORO_INLINE V odd_function(V x, const ItemOf<V> (&coefficients)[kCount]) {
  return with_sign(x + x * (x * x) * polynomial(x * x, coefficients), x);
}

SPORO_OF_VECTORS V sine_in_quadrant(V r, WordsOf<V> quadrant) {
  const V size = (quadrant & 1) != 0 ? polynomial(r * r, Fits<T>::kCos) : odd_function(r, Fits<T>::kSin);
  return bit_cast<V>(bits_of(size) ^ (quadrant >> 1 << (8 * sizeof(T) - 1)));
}

SPORO_OF_VECTORS V sin(V x) {
  const auto of_reduced = [](V r, WordsOf<V> quadrant) { return sine_in_quadrant(r, quadrant); };
  return periodic(x, [](double x, double) { return __builtin_sin(x); }, of_reduced);
}

SPORO_OF_VECTORS V cos(V x) {
  const auto of_reduced = [](V r, WordsOf<V> quadrant) { return sine_in_quadrant(r, quadrant + 1); };
  return periodic(x, [](double x, double) { return __builtin_cos(x); }, of_reduced);
}

SPORO_OF_VECTORS V tan(V x) {
  const auto of_reduced = [](V r, WordsOf<V> quadrant) {
    const V near = odd_function(r, Fits<T>::kTan);
    return (quadrant & 1) != 0 ? -1 / near : near;
  };
  return periodic(x, [](double x, double) { return __builtin_tan(x); }, of_reduced);
}

// quarter_turns * pi / 2 - angle, with the digits of pi that T lacks.
SPORO_OF_VECTORS V short_of(int quarter_turns, V angle) {
  constexpr T kLow = kHalfPi - T(kHalfPi) + 6.123233995736766e-17;
  return quarter_turns * T(kHalfPi) - (angle - quarter_turns * kLow);
}

// asin(size) up to 1/2, and acos(size) beyond, which is 2 asin(sqrt((1 - size) / 2)).
SPORO_OF_VECTORS V nearer_arc(V size) {
  const auto is_far = size > T(0.5);
  const V z = is_far ? (1 - size) * T(0.5) : size * size, root = is_far ? sqrt(2 - 2 * size) : size;
  return root + root * z * polynomial(z, Fits<T>::kAsin);
}

SPORO_OF_VECTORS V asin(V x) {
  const V arc = nearer_arc(magnitude(x));
  return with_sign(magnitude(x) > T(0.5) ? short_of(1, arc) : arc, x);
}

SPORO_OF_VECTORS V acos(V x) {
  const V arc = nearer_arc(magnitude(x));
  return x > T(0.5) ? arc : x < T(-0.5) ? short_of(2, arc) : short_of(1, with_sign(arc, x));
}

SPORO_OF_VECTORS V atan(V x) {
  const V size = magnitude(x), arc = odd_function(size > 1 ? 1 / size : size, Fits<T>::kAtan);
  return with_sign(size > 1 ? short_of(1, arc) : arc, x);
}

SPORO_OF_VECTORS V atan2(V y, V x) {
  const V rise = magnitude(y), run = magnitude(x);
  const auto is_steep = rise > run;
  const V ratio = (is_steep ? run : rise) / (is_steep ? rise : run), of_equals = rise == 0 ? V{} : V{} + 1;
  const V arc = odd_function(rise == run ? of_equals : ratio, Fits<T>::kAtan);
  const V acute = is_steep ? short_of(1, arc) : arc;
  return with_sign(bit_cast<IntegersOf<V>>(x) < 0 ? short_of(2, acute) : acute, y);
}

// The error function

SPORO_INLINE Floats erfc(Floats x) {
  const auto of_positive = [](Float64s size) __attribute__((always_inline)) {
    const Float64s inverse = 1 / (size + 3);
    return polynomial(1 - 6 * inverse, WideFits::kErfc) * inverse * wide_exp2(size * size * -1.4426950408889634);
  };
  const Floats tail = in_double(of_positive, at_most(magnitude(x), 11));
  return x < 0 ? 2 - tail : tail;
}

SPORO_INLINE Float64s erfc(Float64s x) {
  const Float64s size = at_most(magnitude(x), 28), high = bit_cast<Float64s>(bits_of(size) >> 32 << 32);
  const auto [exponent, fraction] = split_exp(-high * high, (high - size) * (high + size));  // the square is exact
  const Float64s scaled = polynomial((size - 3) / (size + 3), Fits<double>::kErfc) / (size + 3);
  const Float64s tail = (scaled * fraction + scaled) * power_of_two<Float64s>(exponent + 200) * 0x1p-200;
  return x < 0 ? 2 - tail : tail;
}

// The polynomials are fits of erf(x) / x - 1 on [0, 1] and of log(erfc(1 + t)) on [0, 3].
SPORO_INLINE Floats erf(Floats x) {
  const Floats size = at_most(magnitude(x), 4.f);
  const Floats near = size + size * polynomial(size * size, 1.283791658e-1f, -3.761262667e-1f, 1.128359472e-1f,
                                               -2.685421201e-2f, 5.189087423e-3f, -8.016864286e-4f, 7.875875061e-5f);
  const auto [exponent, fraction] =
      split_exp(polynomial(size - 1.f, -1.849605511f, -2.638967434f, -8.431084130e-1f, -4.155608932e-2f,
                           1.002853892e-2f, -1.991370593e-3f, 2.786340644e-4f, -1.958554951e-5f));
  return with_sign(size >= 1.f ? 1.f - (fraction + 1.f) * power_of_two<Floats>(exponent) : near, x);
}

SPORO_INLINE Float64s erf(Float64s x) {
  const Float64s size = magnitude(x), near = size + size * polynomial(x * x, Fits<double>::kErf);
  return with_sign(any_lane(size >= 1) ? (size >= 1 ? 1 - erfc(at_most(size, 6)) : near) : near, x);
}

}  // namespace sporo::simd::SPORO_ISA
