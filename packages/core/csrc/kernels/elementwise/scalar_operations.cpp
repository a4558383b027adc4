#include <cmath>
#include <cstring>

#include "kernels/elementwise/tile_program.h"

namespace sporo::elementwise {
namespace {

using simd::Step;

template <class T, T (*function)(T)>
bool unary(const Step& step, void* const* values, int64_t count) {
  const T* in = static_cast<const T*>(values[step.arguments[0]]);
  T* out = static_cast<T*>(values[step.result]);
  for (int64_t i = 0; i < count; ++i) out[i] = function(in[i]);
  return true;
}

template <class T, T (*function)(T, T), bool kDivides = false>
bool binary(const Step& step, void* const* values, int64_t count) {
  const T *a = static_cast<const T*>(values[step.arguments[0]]), *b = static_cast<const T*>(values[step.arguments[1]]);
  T* out = static_cast<T*>(values[step.result]);
  for (int64_t i = 0, a_step = step.moves[0], b_step = step.moves[1]; i < count; ++i, a += a_step, b += b_step) {
    if (kDivides && *b == 0) return false;
    out[i] = function(*a, *b);
  }
  return true;
}

template <class T>
T power(T base, T exponent) {
  return exponent == 2 ? base * base : std::pow(base, exponent);
}

template <class T>
T square(T x) {
  return x * x;
}

template <class T>
bool powers(const Step& step, void* const* values, int64_t count) {
  const bool squares = !step.moves[1] && *static_cast<const T*>(values[step.arguments[1]]) == 2;
  return (squares ? unary<T, square<T>> : binary<T, power<T>>)(step, values, count);
}

double sigmoid(double x) {
  const double small = std::exp(-std::abs(x));
  return (x < 0 ? small : 1) / (1 + small);
}

// The gates of activations of the form x * gate(x).
struct Gate {
  double value, slope;
};
constexpr double kFlatGate = 1000;  // stopping here keeps an infinity from meeting a zero

Gate logistic(double x) { return {sigmoid(x), sigmoid(x) * sigmoid(-x)}; }
Gate normal(double x) { return {std::erfc(-x * std::sqrt(0.5)) / 2, std::exp(-x * x / 2) * 0.3989422804014327}; }
Gate ramp(double x) { return {std::clamp(x + 3, 0.0, 6.0) / 6, std::abs(x) < 3 ? 1.0 / 6 : 0}; }
Gate nearly_normal(double x) {
  constexpr double kLinear = 1.5957691216057308, kCubic = kLinear * 0.044715;
  const Gate gate = logistic(x * (kLinear + kCubic * x * x));
  return {gate.value, gate.slope * (kLinear + 3 * kCubic * x * x)};
}

template <Gate (*gate)(double)>
double gated(double x) {
  return std::max(x, -kFlatGate) * gate(std::clamp(x, -kFlatGate, kFlatGate)).value;
}

template <Gate (*gate)(double)>
double gated_grad(double grad, double x) {
  x = std::clamp(x, -kFlatGate, kFlatGate);
  const auto [value, slope] = gate(x);
  return grad * (value + x * slope);
}

// The remainder has the divisor's sign, and the quotient matches it.
template <class T>
T float_remainder(T a, T b) {
  const T rest = std::fmod(a, b);
  return rest == 0 ? std::copysign(T{0}, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

template <class T>
T float_floor_divide(T a, T b) {
  if (b == 0) return a / b;
  const T rest = std::fmod(a, b);
  const T nearly_whole = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
  if (nearly_whole == 0) return std::copysign(T{0}, a / b);
  const T below = std::floor(nearly_whole);
  return nearly_whole - below > T{0.5} ? below + 1 : below;
}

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

int64_t integer_power(int64_t base, int64_t exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
  uint64_t result = 1;
  for (uint64_t factor = base; exponent; exponent >>= 1, factor *= factor) {
    if (exponent & 1) result *= factor;
  }
  return result;
}

// A negative count shifts everything out, like one that is too large.
int64_t shift_left(int64_t a, int64_t by) { return by < 0 || by > 63 ? 0 : static_cast<uint64_t>(a) << by; }
int64_t shift_right(int64_t a, int64_t by) { return a >> (by < 0 || by > 63 ? 63 : by); }

template <class T>
bool copy(const Step& step, void* const* values, int64_t count) {
  const T* in = static_cast<const T*>(values[step.arguments[0]]);
  T* out = static_cast<T*>(values[step.result]);
  if (step.moves[0]) {
    std::memmove(out, in, count * sizeof(T));
  } else {
    std::fill_n(out, count, T{*in});
  }
  return true;
}

}  // namespace

#define SPORO_DOUBLE(name) {#name, DType::float64, 1, unary<double, ::name>}
#define SPORO_FLOATS(name) \
  SPORO_DOUBLE(name), { #name, DType::float32, 1, unary<float, ::name##f> }

const simd::NamedOperation kScalarOperations[] = {
    SPORO_DOUBLE(exp),
    SPORO_DOUBLE(log),
    SPORO_DOUBLE(tanh),
    SPORO_DOUBLE(erf),
    SPORO_DOUBLE(sin),
    SPORO_DOUBLE(cos),
    SPORO_DOUBLE(floor),
    SPORO_DOUBLE(ceil),
    SPORO_DOUBLE(trunc),
    SPORO_FLOATS(expm1),
    SPORO_FLOATS(log1p),
    SPORO_FLOATS(log2),
    SPORO_FLOATS(log10),
    SPORO_FLOATS(tan),
    SPORO_FLOATS(asin),
    SPORO_FLOATS(acos),
    SPORO_FLOATS(atan),
    SPORO_FLOATS(sinh),
    SPORO_FLOATS(cosh),
    SPORO_FLOATS(asinh),
    SPORO_FLOATS(acosh),
    SPORO_FLOATS(atanh),
    SPORO_FLOATS(erfc),
    {"round", DType::float64, 1, unary<double, ::rint>},
    {"sigmoid", DType::float64, 1, unary<double, sigmoid>},
    {"gelu", DType::float64, 1, unary<double, gated<normal>>},
    {"gelu_grad", DType::float64, 2, binary<double, gated_grad<normal>>},
    {"gelu_tanh", DType::float64, 1, unary<double, gated<nearly_normal>>},
    {"gelu_tanh_grad", DType::float64, 2, binary<double, gated_grad<nearly_normal>>},
    {"silu", DType::float64, 1, unary<double, gated<logistic>>},
    {"silu_grad", DType::float64, 2, binary<double, gated_grad<logistic>>},
    {"hardswish", DType::float64, 1, unary<double, gated<ramp>>},
    {"hardswish_grad", DType::float64, 2, binary<double, gated_grad<ramp>>},
    {"atan2", DType::float32, 2, binary<float, ::atan2f>},
    {"atan2", DType::float64, 2, binary<double, ::atan2>},
    {"pow", DType::float32, 2, powers<float>},
    {"pow", DType::float64, 2, powers<double>},
    {"pow", DType::int64, 2, binary<int64_t, integer_power>},
    {"fmod", DType::float32, 2, binary<float, ::fmodf>},
    {"fmod", DType::float64, 2, binary<double, ::fmod>},
    {"fmod", DType::int64, 2, binary<int64_t, integer_fmod, true>},
    {"remainder", DType::float32, 2, binary<float, float_remainder<float>>},
    {"remainder", DType::float64, 2, binary<double, float_remainder<double>>},
    {"remainder", DType::int64, 2, binary<int64_t, integer_remainder, true>},
    {"floor_divide", DType::float32, 2, binary<float, float_floor_divide<float>>},
    {"floor_divide", DType::float64, 2, binary<double, float_floor_divide<double>>},
    {"floor_divide", DType::int64, 2, binary<int64_t, integer_floor_divide, true>},
    {"shift_left", DType::int64, 2, binary<int64_t, shift_left>},
    {"shift_right", DType::int64, 2, binary<int64_t, shift_right>},
    {},
};

simd::Operation copy_operation(int item_size) {
  return with_item_type(item_size, [](auto item) -> simd::Operation { return copy<decltype(item)>; });
}

}  // namespace sporo::elementwise
