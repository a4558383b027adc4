// The instructions of a fused loop, on registers of float, double or int64. They mean what they do on the CPU.
#define GENERIC template <class R> __device__ inline R
#define INTEGER __device__ inline int64

// Floats truncate and saturate, and NaN gives 0.
template <class From>
__device__ inline int64 truncated(From x) {
  const int64 highest = 0x7fffffffffffffffll;
  return x != x ? 0 : x >= From(highest) ? highest : x <= -From(highest) ? -highest - 1 : int64(x);
}
INTEGER to_int64(float x) { return truncated(x); }
INTEGER to_int64(double x) { return truncated(x); }
INTEGER to_int64(Half x) { return truncated(float(x)); }
INTEGER to_int64(BFloat16 x) { return truncated(float(x)); }
template <class From>
INTEGER to_int64(From x) {
  return x;
}

GENERIC op_as_bool(R x) { return x != 0; }
GENERIC op_as_float16(R x) { return Half(x); }
GENERIC op_as_bfloat16(R x) { return BFloat16(x); }
GENERIC op_as_int8(R x) { return int8(x); }
GENERIC op_as_int16(R x) { return int16(x); }
GENERIC op_as_int32(R x) { return int32(x); }
GENERIC op_as_uint8(R x) { return uint8(x); }
GENERIC op_as_uint16(R x) { return uint16(x); }
GENERIC op_as_uint32(R x) { return uint32(x); }

GENERIC op_neg(R x) { return -x; }
GENERIC op_abs(R x) { return fabs(x); }
GENERIC op_add(R a, R b) { return a + b; }
GENERIC op_sub(R a, R b) { return a - b; }
GENERIC op_mul(R a, R b) { return a * b; }
GENERIC op_div(R a, R b) { return a / b; }
GENERIC op_pow(R a, R b) { return b == 2 ? a * a : pow(a, b); }
GENERIC op_sign(R x) { return x > 0 ? 1 : x < 0 ? -1 : x == 0 ? 0 : x; }
GENERIC op_maximum(R a, R b) { return larger(a, b); }
GENERIC op_minimum(R a, R b) { return smaller(a, b); }
GENERIC op_at_least(R x, R low) { return x < low ? low : x; }
GENERIC op_at_most(R x, R high) { return high < x ? high : x; }
GENERIC op_eq(R a, R b) { return a == b; }
GENERIC op_ne(R a, R b) { return a != b; }
GENERIC op_lt(R a, R b) { return a < b; }
GENERIC op_le(R a, R b) { return a <= b; }
GENERIC op_where(R condition, R a, R b) { return condition != 0 ? a : b; }
GENERIC op_masked_mul(R condition, R a, R b) { return condition != 0 ? a * b : 0; }
GENERIC op_relu(R x) { return larger(x, R(0)); }
GENERIC op_relu6(R x) { return smaller(op_relu(x), R(6)); }
GENERIC op_relu_grad(R grad, R y) { return y > 0 ? grad : 0; }
GENERIC op_relu6_grad(R grad, R y) { return y > 0 && y < 6 ? grad : 0; }
GENERIC op_leak(R x, R y, R slope) { return y > 0 ? x : x * slope; }
GENERIC op_flush(R x) { return fabs(x) < R(sizeof x == 4 ? 0x1p-126 : 0x1p-1022) ? 0 : x; }
GENERIC op_round(R x) { return rint(x); }
GENERIC op_atan2(R y, R x) { return atan2(y, x); }
GENERIC op_rsqrt(R x) { return 1 / sqrt(x); }
GENERIC op_hypot(R a, R b) { return hypot(a, b); }
GENERIC op_copysign(R a, R b) { return copysign(a, b != b ? R(1) : b); }
GENERIC op_fmod(R a, R b) { return fmod(a, b); }

#define BUILT_IN(name) \
  GENERIC op_##name(R x) { return name(x); }
BUILT_IN(sqrt) BUILT_IN(exp) BUILT_IN(expm1) BUILT_IN(log) BUILT_IN(log1p) BUILT_IN(log2) BUILT_IN(log10)
BUILT_IN(sin) BUILT_IN(cos) BUILT_IN(tan) BUILT_IN(asin) BUILT_IN(acos) BUILT_IN(atan)
BUILT_IN(sinh) BUILT_IN(cosh) BUILT_IN(tanh) BUILT_IN(asinh) BUILT_IN(acosh) BUILT_IN(atanh)
BUILT_IN(erf) BUILT_IN(erfc) BUILT_IN(floor) BUILT_IN(ceil) BUILT_IN(trunc)

// The remainder has the divisor's sign, and the quotient matches it.
GENERIC op_remainder(R a, R b) {
  const R rest = fmod(a, b);
  return rest == 0 ? copysign(R(0), b) : (rest < 0) != (b < 0) ? rest + b : rest;
}
GENERIC op_floor_divide(R a, R b) {
  if (b == 0) return a / b;
  const R rest = fmod(a, b), nearly_whole = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
  if (nearly_whole == 0) return copysign(R(0), a / b);
  const R below = floor(nearly_whole);
  return nearly_whole - below > R(0.5) ? below + 1 : below;
}

// Integers wrap. The loop reports a divisor of zero, so here it only must not trap.
INTEGER op_neg(int64 x) { return -uint64(x); }
INTEGER op_abs(int64 x) { return x < 0 ? op_neg(x) : x; }
INTEGER op_add(int64 a, int64 b) { return uint64(a) + uint64(b); }
INTEGER op_sub(int64 a, int64 b) { return uint64(a) - uint64(b); }
INTEGER op_mul(int64 a, int64 b) { return uint64(a) * uint64(b); }
INTEGER op_fmod(int64 a, int64 b) { return b == 0 || b == -1 ? 0 : a % b; }
INTEGER op_remainder(int64 a, int64 b) {
  const int64 rest = op_fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}
INTEGER op_floor_divide(int64 a, int64 b) {
  return b == 0 || b == -1 ? op_neg(a) : a / b - (a % b != 0 && (a < 0) != (b < 0));
}
INTEGER op_gcd(int64 a, int64 b) {
  uint64 kept = op_abs(a);
  for (uint64 rest = op_abs(b), divisor; rest; kept = divisor) divisor = rest, rest = kept % divisor;
  return kept;
}
INTEGER op_pow(int64 base, int64 exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
  uint64 result = 1;
  for (uint64 factor = base; exponent; exponent >>= 1, factor *= factor) {
    if (exponent & 1) result *= factor;
  }
  return result;
}
GENERIC op_bit_and(R a, R b) { return a & b; }
GENERIC op_bit_or(R a, R b) { return a | b; }
GENERIC op_bit_xor(R a, R b) { return a ^ b; }
GENERIC op_shift_left(R a, R by) { return by < 0 || by > 63 ? 0 : uint64(a) << by; }
GENERIC op_shift_right(R a, R by) { return a >> (by < 0 || by > 63 ? 63 : by); }

// Activations of the form x * gate(x). A gate is flat beyond 1000; stopping there keeps an infinity from meeting a zero.
template <class R>
struct Gate {
  R value, slope;
};
template <class R>
__device__ inline Gate<R> logistic(R x) {
  const R small = exp(-fabs(x)), large = 1 / (1 + small);
  return {x < 0 ? small * large : large, small * large * large};
}
__device__ inline Gate<double> normal(double x) {
  return {erfc(x * -0.7071067811865476) / 2, exp(-x * x / 2) * 0.3989422804014327};
}
// With erfc, a loop over halves would wait for arithmetic and not for memory. This is the CPU's fit of the tail.
__device__ inline Gate<float> normal(float x) {
  const float fit[] = {1.196292989e-1f,  1.207539560e-1f, 9.991348458e-2f,  1.285616775e-1f,
                       -5.368378674e-2f, 2.063537066e-1f, -1.572032216e-1f, 3.567481184e-2f};
  const float bell = exp(x * x * -0.5f), t = __fdividef(1, fmaf(fabs(x), 0.3f, 1));
  float sum = fit[7];
#pragma unroll
  for (int power = 6; power >= 0; --power) sum = fmaf(sum, t, fit[power]);
  const float tail = bell * t * sum;
  return {x < 0 ? tail : 1 - tail, bell * 0.398942280f};
}
template <class R>
__device__ inline Gate<R> nearly_normal(R x) {
  const R linear = 1.5957691216057308, cubic = 0.07135481627260025;
  const Gate<R> gate = logistic(x * (linear + cubic * x * x));
  return {gate.value, gate.slope * (linear + 3 * cubic * x * x)};
}
template <class R>
__device__ inline Gate<R> ramp(R x) {
  return {op_relu6(x + 3) / 6, fabs(x) < 3 ? R(1) / 6 : 0};
}
GENERIC op_sigmoid(R x) { return logistic(x).value; }
GENERIC before_flat(R x) { return op_at_most(op_at_least(x, R(-1000)), R(1000)); }

#define GATED(name, gate)                                                          \
  GENERIC op_##name(R x) { return op_at_least(x, R(-1000)) * gate(before_flat(x)).value; } \
  GENERIC op_##name##_grad(R grad, R x) {                                          \
    const Gate<R> at = gate(before_flat(x));                                       \
    return grad * (at.value + before_flat(x) * at.slope);                          \
  }
GATED(gelu, normal) GATED(gelu_tanh, nearly_normal) GATED(silu, logistic) GATED(hardswish, ramp)

// A pack whose items do not lie together.
template <int kCount, class Item>
__device__ inline Pack<Item, kCount> spaced(const Item* at, int64 stride) {
  Pack<Item, kCount> pack;
  for (int lane = 0; lane < kCount; ++lane) pack.items[lane] = at[lane * stride];
  return pack;
}
