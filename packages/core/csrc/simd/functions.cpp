// Loops over the functions of math.h and elementary.h.
#include "simd/elementary.h"

namespace sporo::simd::SPORO_ISA {
namespace {

template <class V, V (*function)(V)>
__attribute__((flatten)) bool unary(const Step& step, void* const* values, int64_t count) {
  const auto* in = static_cast<const ItemOf<V>*>(values[step.arguments[0]]);
  auto* out = static_cast<ItemOf<V>*>(values[step.result]);
  for (int64_t i = 0; i < count; i += sizeof(V) / sizeof *in) store(out + i, function(load(in + i)));
  return true;
}

template <class V, V (*function)(V, V)>
__attribute__((flatten)) bool binary(const Step& step, void* const* values, int64_t count) {
  const auto* a = static_cast<const ItemOf<V>*>(values[step.arguments[0]]);
  const auto* b = static_cast<const ItemOf<V>*>(values[step.arguments[1]]);
  auto* out = static_cast<ItemOf<V>*>(values[step.result]);
  const int64_t a_step = step.moves[0], b_step = step.moves[1];
  for (int64_t i = 0; i < count; i += sizeof(V) / sizeof *a) {
    store(out + i, function(load(a + i * a_step), load(b + i * b_step)));
  }
  return true;
}

// Powers that have a short formula, with pow's answers for zeros and infinities.
SPORO_OF_VECTORS V same(V x) { return x; }
SPORO_OF_VECTORS V square(V x) { return x * x; }
SPORO_OF_VECTORS V cube(V x) { return x * x * x; }
SPORO_OF_VECTORS V root(V x) { return magnitude(sqrt(x == T(-kInfinity) ? -x : x)); }
SPORO_OF_VECTORS V inverse(V x) { return 1 / x; }
SPORO_OF_VECTORS V inverse_root(V x) { return 1 / root(x); }
SPORO_OF_VECTORS V inverse_square(V x) {
  const V scale = magnitude(x) > 1 ? splat(1 / F::kWhole) : splat(F::kWhole);  // keeps the square normal
  return 1 / square(x * scale) * square(scale);
}

// It agrees with the formulas above.
SPORO_OF_VECTORS V power_of_base_two(V y) {
  constexpr T kRoot = 1.4142135623730951;
  return magnitude(y) == T(0.5) ? (y < 0 ? splat(1 / kRoot) : splat(kRoot)) : exp2(y);
}

template <class V>
struct Shortcut {
  ItemOf<V> exponent;
  V (*function)(V);
  Operation operation;
};

#define SPORO_SHORTCUT(exponent, function) {exponent, function<V>, unary<V, function<V>>}
template <class V>
constexpr Shortcut<V> kShortcuts[] = {SPORO_SHORTCUT(2, square),
                                      SPORO_SHORTCUT(1, same),
                                      SPORO_SHORTCUT(3, cube),
                                      SPORO_SHORTCUT(0.5, root),
                                      SPORO_SHORTCUT(-0.5, inverse_root),
                                      SPORO_SHORTCUT(-1, inverse),
                                      SPORO_SHORTCUT(-2, inverse_square)};

// An array takes the shortcuts too, so that it gives the same bits as a scalar.
SPORO_OF_VECTORS V any_power(V x, V y) {
  V result = pow(x, y);
  if (any_lane(2 * y + kRounder<T> - kRounder<T> == 2 * y)) {
    SPORO_UNROLL
    for (const Shortcut<V>& each : kShortcuts<V>) {
      if (any_lane(y == each.exponent)) result = y == each.exponent ? each.function(x) : result;
    }
  }
  return any_lane(x == 2) ? (x == 2 ? power_of_base_two(y) : result) : result;
}

template <class V>
bool powers(const Step& step, void* const* values, int64_t count) {
  const auto is_scalar = [&](int argument, ItemOf<V> number) {
    return !step.moves[argument] && *static_cast<const ItemOf<V>*>(values[step.arguments[argument]]) == number;
  };
  if (is_scalar(0, 2))
    return unary<V, power_of_base_two<V>>({nullptr, step.result, {step.arguments[1]}, {}}, values, count);
  for (const Shortcut<V>& each : kShortcuts<V>) {
    if (is_scalar(1, each.exponent)) return each.operation(step, values, count);
  }
  return binary<V, any_power<V>>(step, values, count);
}

using Int64s = Vector<int64_t>;

// The processor traps on the lowest integer over -1.
int64_t integer_fmod(int64_t a, int64_t b) { return b == -1 ? 0 : a % b; }

int64_t integer_remainder(int64_t a, int64_t b) {
  const int64_t rest = integer_fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

int64_t integer_floor_divide(int64_t a, int64_t b) {
  if (b == -1) return -static_cast<uint64_t>(a);
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

int64_t integer_gcd(int64_t a, int64_t b) {
  uint64_t kept = a < 0 ? -static_cast<uint64_t>(a) : a, rest = b < 0 ? -static_cast<uint64_t>(b) : b;
  for (uint64_t divisor; rest; kept = divisor) divisor = rest, rest = kept % divisor;
  return kept;
}

// For integers below 2^50, rounding cannot carry a quotient to the next whole number.
SPORO_INLINE Float64s small_floor_divide(Float64s a, Float64s b) {
  const Float64s quotient = a / b, nearest = quotient + kRounder<double> - kRounder<double>;
  return nearest > quotient ? nearest - 1 : nearest;
}
SPORO_INLINE Float64s small_remainder(Float64s a, Float64s b) { return a - small_floor_divide(a, b) * b; }
SPORO_INLINE Float64s small_fmod(Float64s a, Float64s b) {
  return with_sign(small_remainder(magnitude(a), magnitude(b)), a);
}

// Euclid's steps with the nearer remainder, which halves at least.
SPORO_INLINE Float64s small_gcd(Float64s a, Float64s b) {
  while (any_lane(b != 0)) {
    const Float64s rest = a - (a / b + kRounder<double> - kRounder<double>)*b;
    a = b != 0 ? b : a, b = b != 0 ? rest : b;
  }
  return magnitude(a);
}

// No processor divides vectors of integers, so those that float64 holds are divided as such.
template <int64_t (*of_any)(int64_t, int64_t), Float64s (*of_small)(Float64s, Float64s), bool kTakesZero = false>
bool divide_integers(const Step& step, void* const* values, int64_t count) {
  constexpr int kWidth = kLanes / 2;
  const auto* dividends = static_cast<const int64_t*>(values[step.arguments[0]]);
  const auto* divisors = static_cast<const int64_t*>(values[step.arguments[1]]);
  auto* out = static_cast<int64_t*>(values[step.result]);
  const int64_t a_step = step.moves[0], b_step = step.moves[1];
  const auto large_bits = [](Int64s x) { return (bit_cast<Vector<uint64_t>>(x) + (uint64_t{1} << 50)) >> 51; };
  const auto as_floats = [](Int64s x) { return small_integers_as<Float64s>(bit_cast<IntegersOf<Float64s>>(x)); };
  for (int64_t i = 0; i < count; i += kWidth) {
    const Int64s a = load(dividends + i * a_step), b = load(divisors + i * b_step);
    if (!any_lane((large_bits(a) | large_bits(b)) != 0) && (kTakesZero || !any_lane(b == 0))) {
      store(out + i, integer_in(of_small(as_floats(a), as_floats(b)) + kRounder<double>));
      continue;
    }
    for (int64_t j = i; j < min(count, i + kWidth); ++j) {
      if (!kTakesZero && divisors[j * b_step] == 0) return false;
      out[j] = of_any(dividends[j * a_step], divisors[j * b_step]);
    }
  }
  return true;
}

// By squaring, so it wraps. A negative power is 0, except that of 1 or -1.
template <class T, class Unsigned>
bool integer_powers(const Step& step, void* const* values, int64_t count) {
  const auto* bases = static_cast<const T*>(values[step.arguments[0]]);
  const auto* exponents = static_cast<const T*>(values[step.arguments[1]]);
  auto* out = static_cast<T*>(values[step.result]);
  for (int64_t i = 0; i < count; i += SPORO_VECTOR_BYTES / sizeof(T)) {
    const Vector<T> base = load(bases + i * step.moves[0]), exponent = load(exponents + i * step.moves[1]);
    const Vector<T> zero{}, size = exponent < 0 ? (base == -1 ? zero + 1 : base) : zero + 1;
    auto factor = bit_cast<Vector<Unsigned>>(base), result = bit_cast<Vector<Unsigned>>(size == 1 ? size : zero);
    auto left = bit_cast<Vector<Unsigned>>(exponent < 0 ? exponent & 1 : exponent);
    for (;; factor *= factor) {
      result = (left & 1) != 0 ? result * factor : result;
      if (!any_lane((left >>= 1) != 0)) break;
    }
    store(out + i, result);
  }
  return true;
}

// Each lane stops at its own last term, so it does not depend on the others.
constexpr double kLastTerm = 0x1p-50, kLargeShape = 200;
using Mask64 = IntegersOf<Float64s>;

// 1 + x / (a + 1) + x^2 / ((a + 1) (a + 2)) + ...
SPORO_INLINE Float64s gamma_series(Float64s a, Float64s x, Mask64 is_active) {
  Float64s term = splat(1.0), sum = term;
  for (; any_lane(is_active); is_active &= term > sum * kLastTerm) {
    term = is_active ? term * (x / (a += 1)) : Float64s{};
    sum += term;
  }
  return sum;
}

// Legendre's continued fraction 1 / (x + 1 - a - 1 (1 - a) / (x + 3 - a - ...)), as the sum of its convergents' steps.
SPORO_INLINE Float64s gamma_fraction(Float64s a, Float64s x, Mask64 is_active) {
  Float64s base = x + 1 - a, ratio = 1 / base, step = ratio, sum = step;
  for (double k = 1; any_lane(is_active); ++k, is_active &= magnitude(step) > sum * kLastTerm) {
    const Float64s share = k * (k - a) * ratio;
    ratio = 1 / ((base += 2) - share);
    step = is_active ? step * share * ratio : Float64s{};
    sum += step;
  }
  return sum;
}

// Both take sqrt(a) steps, so for a large shape this integrates instead, as the primitive's decomposition does.
SPORO_INLINE Float64s gamma_area(Float64s shape, Float64s x, Float64s way) {
  const Float64s scale = 1 / (magnitude(shape - x) + sqrt(maximum(shape, x)));
  Float64s area{};
  for (int i = -32; i < 40; ++i) {
    const Float64s fading = exp(splat(-0.1 * i)), node = exp(0.1 * i - fading), w = way * scale * node;
    area += exp(shape * w - x * expm1(w)) * node * (1 + fading);
  }
  return area * scale * 0.1;
}

// The lower incomplete gamma function below x = a + 1, and the upper beyond, over x^a exp(-x) / gamma(a + 1).
SPORO_INLINE Float64s gamma_tail(Float64s a, Float64s x) {
  const Mask64 is_low = x < a + 1, is_small = (a > 0) & (a <= kLargeShape) & (x > 0);
  const Float64s near = is_low ? gamma_series(a, x, is_small & is_low) : a * gamma_fraction(a, x, is_small & ~is_low);
  if (!any_lane(a > kLargeShape)) return near;
  const Float64s area = gamma_area(is_low ? a + 1 : a, x, is_low ? splat(-1.0) : splat(1.0));
  return a > kLargeShape ? (is_low ? 1 + x * area : a * area) : near;
}

#define SPORO_BOTH(name, arity, loop, function) \
  {name, DType::float32, arity, loop<Floats, function>}, { name, DType::float64, arity, loop<Float64s, function> }
#define SPORO_UNARY(function) SPORO_BOTH(#function, 1, unary, function)
#define SPORO_BINARY(function) SPORO_BOTH(#function, 2, binary, function)

constexpr NamedOperation kOperations[] = {
    SPORO_UNARY(exp),
    SPORO_UNARY(expm1),
    SPORO_UNARY(log),
    SPORO_UNARY(log1p),
    SPORO_UNARY(log2),
    SPORO_UNARY(log10),
    SPORO_UNARY(sin),
    SPORO_UNARY(cos),
    SPORO_UNARY(tan),
    SPORO_UNARY(asin),
    SPORO_UNARY(acos),
    SPORO_UNARY(atan),
    SPORO_UNARY(sinh),
    SPORO_UNARY(cosh),
    SPORO_UNARY(tanh),
    SPORO_UNARY(asinh),
    SPORO_UNARY(acosh),
    SPORO_UNARY(atanh),
    SPORO_UNARY(sigmoid),
    SPORO_UNARY(erf),
    SPORO_UNARY(erfc),
    SPORO_UNARY(floor),
    SPORO_UNARY(ceil),
    SPORO_UNARY(trunc),
    SPORO_BINARY(atan2),
    SPORO_BINARY(hypot),
    SPORO_BINARY(fmod),
    SPORO_BINARY(remainder),
    SPORO_BINARY(floor_divide),
    SPORO_BOTH("round", 1, unary, round_to_even),
    {"pow", DType::float32, 2, powers<Floats>},
    {"pow", DType::float64, 2, powers<Float64s>},
    {"pow", DType::int32, 2, integer_powers<int32_t, uint32_t>},
    {"pow", DType::int64, 2, integer_powers<int64_t, uint64_t>},
    {"gamma_tail", DType::float64, 2, binary<Float64s, gamma_tail>},
    {"gcd", DType::int64, 2, divide_integers<integer_gcd, small_gcd, true>},
    {"fmod", DType::int64, 2, divide_integers<integer_fmod, small_fmod>},
    {"remainder", DType::int64, 2, divide_integers<integer_remainder, small_remainder>},
    {"floor_divide", DType::int64, 2, divide_integers<integer_floor_divide, small_floor_divide>},
    {},
};

constexpr int64_t kStretch = 16 * kLanes;  // short enough for float sums not to drift

RowExponentials exponentials(const float* row, int64_t width, float* out) {
  const int tail = width % kLanes;
  const int64_t whole = width - tail;
  const Floats last = first_lanes(tail) ? load_first(row + whole, tail) : splat(-kInfinity);
  Floats largest = last;  // a NaN may be lost here, but it reaches the sum
  for (int64_t i = 0; i < whole; i += kLanes) largest = load(row + i) > largest ? load(row + i) : largest;
  float max = -kInfinity;
  for (int i = 0; i < kLanes; ++i) max = largest[i] > max ? largest[i] : max;

  double sum = 0;
  for (int64_t start = 0; start < whole; start += kStretch) {
    Floats partial{};
    for (int64_t i = start; i < min(whole, start + kStretch); i += kLanes) {
      const Floats weights = exp(load(row + i) - max);
      if (out) store(out + i, weights);
      partial += weights;
    }
    sum += sum_lanes(partial);
  }
  if (tail) {
    const Floats weights = exp(last - max);
    if (out) store_first(out + whole, weights, tail);
    sum += sum_lanes(weights);
  }
  return {max, sum};
}

void softmax_grad(const float* grad, const float* y, int64_t width, bool log, float* out) {
  const auto read = [=](const float* row, int64_t i) {
    return i + kLanes <= width ? load(row + i) : load_first(row + i, width - i);
  };
  double total = 0;
  for (int64_t start = 0; start < width; start += kStretch) {
    Floats partial{};
    for (int64_t i = start; i < min(width, start + kStretch); i += kLanes) {
      partial += log ? read(grad, i) : read(grad, i) * read(y, i);
    }
    total += sum_lanes(partial);
  }
  const float sum = total;
  for (int64_t i = 0; i < width; i += kLanes) {
    const Floats result = log ? read(grad, i) - exp(read(y, i)) * sum : read(y, i) * (read(grad, i) - sum);
    store_first(out + i, result, min<int64_t>(kLanes, width - i));
  }
}

void shift_and_scale(const float* row, int64_t width, float first, float scale, float second, float* out) {
  for (int64_t i = 0; i < width; ++i) out[i] = (row[i] - first) * scale - second;
}

}  // namespace

void add_functions(Routines& routines) {
  routines.functions = kOperations;
  routines.exponentials = exponentials;
  routines.softmax_grad = softmax_grad;
  routines.shift_and_scale = shift_and_scale;
}

}  // namespace sporo::simd::SPORO_ISA
