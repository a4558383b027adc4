// Element-wise operations that round once or not at all. This file is compiled without contraction, so a fused pair
// gives the same bits as its two operations.
#include "simd/vector.h"

namespace sporo::simd::SPORO_ISA {
namespace {

template <class T, int Arity, class Op>
bool map(const Step& step, void* const* values, int64_t count) {
  constexpr int kItems = kBlockBytes / sizeof(T), kWidth = SPORO_VECTOR_BYTES / sizeof(T);
  const T* in[Arity];
  int64_t advance[Arity];
  SPORO_UNROLL
  for (int k = 0; k < Arity; ++k) {
    in[k] = static_cast<const T*>(values[step.arguments[k]]);
    advance[k] = step.moves[k] * kItems;
  }
  for (T *out = static_cast<T*>(values[step.result]), *end = out + count; out < end; out += kItems) {
    SPORO_UNROLL
    for (int i = 0; i < kItems; i += kWidth) {
      Vector<T> x[Arity];
      SPORO_UNROLL
      for (int k = 0; k < Arity; ++k) x[k] = load(in[k] + i);
      store(out + i, Op::apply(x));
    }
    SPORO_UNROLL
    for (int k = 0; k < Arity; ++k) in[k] += advance[k];
  }
  return true;
}

template <class V, class Mask>
SPORO_INLINE V truth(Mask mask) {
  return mask ? V{} + 1 : V{};
}

SPORO_INLINE float square_root(float x) { return __builtin_sqrtf(x); }
SPORO_INLINE double square_root(double x) { return __builtin_sqrt(x); }

template <class V>
SPORO_INLINE V square_roots(V x) {
  for (unsigned i = 0; i < sizeof x / sizeof x[0]; ++i) x[i] = square_root(x[i]);  // compiles to one instruction
  return x;
}

template <class V>
SPORO_INLINE V signs(V x) {
  return x > 0 ? V{} + 1 : x < 0 ? V{} - 1 : x == 0 ? V{} : x;
}

// Zero in place of a subnormal number, which has no bit of the exponent set.
SPORO_INLINE Floats flushed(Floats x) { return (bit_cast<Bits>(x) & 0x7f800000u) == 0 ? Floats{} : x; }
SPORO_INLINE Vector<double> flushed(Vector<double> x) {
  return ((x < 0x1p-1022) & (x > -0x1p-1022)) ? Vector<double>{} : x;
}

#define SPORO_OP(Name, expression)            \
  struct Name {                               \
    template <class V>                        \
    static SPORO_INLINE V apply(const V* x) { \
      return expression;                      \
    }                                         \
  }

SPORO_OP(AsBool, truth<V>(x[0] != 0));
SPORO_OP(Neg, -x[0]);
SPORO_OP(ClearSign, x[0] << 1 >> 1);
SPORO_OP(IntegerAbs, x[0] >> 63 != 0 ? -x[0] : x[0]);
SPORO_OP(Sign, signs(x[0]));
SPORO_OP(Relu, relu(x[0]));
SPORO_OP(Relu6, at_most_six(relu(x[0])));
SPORO_OP(Sqrt, square_roots(x[0]));
SPORO_OP(Flush, flushed(x[0]));
SPORO_OP(Add, x[0] + x[1]);
SPORO_OP(Sub, x[0] - x[1]);
SPORO_OP(Mul, x[0] * x[1]);
SPORO_OP(Div, x[0] / x[1]);
SPORO_OP(Maximum, maximum(x[0], x[1]));
SPORO_OP(Minimum, minimum(x[0], x[1]));
SPORO_OP(Eq, truth<V>(x[0] == x[1]));
SPORO_OP(Ne, truth<V>(x[0] != x[1]));
SPORO_OP(Lt, truth<V>(x[0] < x[1]));
SPORO_OP(Le, truth<V>(x[0] <= x[1]));
SPORO_OP(ReluGrad, x[1] > 0 ? x[0] : V{});
SPORO_OP(Relu6Grad, ((x[1] > 0) & (x[1] < 6)) ? x[0] : V{});
SPORO_OP(Where, x[0] != 0 ? x[1] : x[2]);
SPORO_OP(Leak, x[1] > 0 ? x[0] : x[0] * x[2]);
SPORO_OP(MaskedMul, x[0] != 0 ? x[1] * x[2] : V{});
SPORO_OP(BitAnd, x[0] & x[1]);
SPORO_OP(BitOr, x[0] | x[1]);
SPORO_OP(BitXor, x[0] ^ x[1]);

#define SPORO_FUSED(name, arity, expression)                                    \
  {name, DType::float32, arity, [] {                                            \
     struct Op {                                                                \
       static SPORO_INLINE Floats apply(const Floats* x) { return expression; } \
     };                                                                         \
     return map<float, arity, Op>;                                              \
   }()}

#define SPORO_FLOATS(name, arity, Op) \
  {name, DType::float32, arity, map<float, arity, Op>}, { name, DType::float64, arity, map<double, arity, Op> }
#define SPORO_INTEGERS(name, arity, Op, T) {name, DType::int64, arity, map<T, arity, Op>}
#define SPORO_ANY(name, arity, Op, T) SPORO_FLOATS(name, arity, Op), SPORO_INTEGERS(name, arity, Op, T)

// Integers that can overflow are computed as unsigned, where wrapping is defined.
constexpr NamedOperation kOperations[] = {
    SPORO_ANY("as_bool", 1, AsBool, int64_t),
    SPORO_ANY("neg", 1, Neg, uint64_t),
    SPORO_ANY("sign", 1, Sign, int64_t),
    SPORO_ANY("relu", 1, Relu, int64_t),
    SPORO_ANY("relu6", 1, Relu6, int64_t),
    SPORO_ANY("add", 2, Add, uint64_t),
    SPORO_ANY("sub", 2, Sub, uint64_t),
    SPORO_ANY("mul", 2, Mul, uint64_t),
    SPORO_ANY("maximum", 2, Maximum, int64_t),
    SPORO_ANY("minimum", 2, Minimum, int64_t),
    SPORO_ANY("eq", 2, Eq, int64_t),
    SPORO_ANY("ne", 2, Ne, int64_t),
    SPORO_ANY("lt", 2, Lt, int64_t),
    SPORO_ANY("le", 2, Le, int64_t),
    SPORO_ANY("relu_grad", 2, ReluGrad, int64_t),
    SPORO_ANY("relu6_grad", 2, Relu6Grad, int64_t),
    SPORO_ANY("where", 3, Where, int64_t),
    SPORO_FLOATS("leak", 3, Leak),
    SPORO_FLOATS("masked_mul", 3, MaskedMul),
    SPORO_FLOATS("div", 2, Div),
    SPORO_FLOATS("sqrt", 1, Sqrt),
    SPORO_FLOATS("flush", 1, Flush),
    {"abs", DType::float32, 1, map<uint32_t, 1, ClearSign>},
    {"abs", DType::float64, 1, map<uint64_t, 1, ClearSign>},
    SPORO_INTEGERS("abs", 1, IntegerAbs, uint64_t),
    SPORO_INTEGERS("bit_and", 2, BitAnd, uint64_t),
    SPORO_INTEGERS("bit_or", 2, BitOr, uint64_t),
    SPORO_INTEGERS("bit_xor", 2, BitXor, uint64_t),
    {},
};

constexpr NamedOperation kDescend = SPORO_FUSED("sub(_,mul(_,_))", 3, x[0] - x[1] * x[2]);
constexpr NamedOperation kAverage = SPORO_FUSED("flush(add(mul(_,_),mul(_,_)))", 4, flushed(x[0] * x[1] + x[2] * x[3]));
constexpr NamedOperation kAverageSquare =
    SPORO_FUSED("flush(add(mul(mul(_,_),_),mul(_,_)))", 5, flushed(x[0] * x[1] * x[2] + x[3] * x[4]));
constexpr NamedOperation kAdaptiveDescend =
    SPORO_FUSED("sub(_,div(mul(_,_),add(sqrt(_),_)))", 5, x[0] - x[1] * x[2] / (square_roots(x[3]) + x[4]));

// The steps of optimizers, of normalisation and of residual sums. The divider works while the other units do.
constexpr NamedOperation kFused[] = {
    kAdaptiveDescend,
    SPORO_FUSED("sub(_,mul(div(_,add(sqrt(_),_)),_))", 5, x[0] - x[1] / (square_roots(x[2]) + x[3]) * x[4]),
    kAverageSquare,
    kAverage,
    SPORO_FUSED("flush(add(mul(_,_),_))", 3, flushed(x[0] * x[1] + x[2])),
    SPORO_FUSED("add(mul(mul(_,_),_),mul(_,_))", 5, x[0] * x[1] * x[2] + x[3] * x[4]),
    SPORO_FUSED("add(mul(_,_),mul(_,_))", 4, x[0] * x[1] + x[2] * x[3]),
    SPORO_FUSED("add(mul(mul(_,_),_),_)", 4, x[0] * x[1] * x[2] + x[3]),
    SPORO_FUSED("add(mul(sub(_,_),_),_)", 4, (x[0] - x[1]) * x[2] + x[3]),
    SPORO_FUSED("div(_,add(sqrt(_),_))", 3, x[0] / (square_roots(x[1]) + x[2])),
    SPORO_FUSED("add(mul(_,_),_)", 3, x[0] * x[1] + x[2]),
    SPORO_FUSED("sub(mul(_,_),_)", 3, x[0] * x[1] - x[2]),
    kDescend,
    SPORO_FUSED("sub(_,div(_,_))", 3, x[0] - x[1] / x[2]),
    SPORO_FUSED("mul(mul(_,_),_)", 3, x[0] * x[1] * x[2]),
    SPORO_FUSED("mul(add(_,_),_)", 3, (x[0] + x[1]) * x[2]),
    SPORO_FUSED("mul(sub(_,_),_)", 3, (x[0] - x[1]) * x[2]),
    SPORO_FUSED("mul(div(_,_),_)", 3, x[0] / x[1] * x[2]),
    SPORO_FUSED("div(mul(_,_),_)", 3, x[0] * x[1] / x[2]),
    SPORO_FUSED("div(sub(_,_),_)", 3, (x[0] - x[1]) / x[2]),
    SPORO_FUSED("relu(add(_,_))", 2, relu(x[0] + x[1])),
    {},
};

// Adam's steps in one loop, so that its arrays stream while the divider works: the mean, the mean square, maybe the
// decay of the weight, and the update.
template <bool kDecays>
bool adam(const Step& first, void* const* values, int64_t count) {
  const Step &mean = first, &square = (&first)[1], &decay = (&first)[2], &update = (&first)[2 + kDecays];
  const auto array = [=](const Step& step, int i) { return static_cast<const float*>(values[step.arguments[i]]); };
  const auto result = [=](const Step& step) { return static_cast<float*>(values[step.result]); };
  const Floats keep = load(array(mean, 0)), gain = load(array(mean, 2)), keep_square = load(array(square, 3));
  const Floats gain_square = load(array(square, 2)), rate = load(array(update, 1)), epsilon = load(array(update, 4));
  const Floats shrink = load(array(decay, 1));
  const float *means = array(mean, 1), *grads = array(mean, 3), *squares = array(square, 4), *weights = array(decay, 0);
  float *new_means = result(mean), *new_squares = result(square), *decayed = result(decay), *updated = result(update);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats grad = load(grads + i), m = flushed(keep * load(means + i) + gain * grad);
    const Floats v = flushed(grad * grad * gain_square + keep_square * load(squares + i));
    Floats weight = load(weights + i);
    store(new_means + i, m), store(new_squares + i, v);
    if (kDecays) store(decayed + i, weight = weight - shrink * weight);
    store(updated + i, weight - rate * m / (square_roots(v) + epsilon));
  }
  return true;
}

// Whether a step is this formula, with an array (a) or a scalar (s) for each argument. Each "sa" is a product, whose
// factors are put in that order.
bool has_form(Step& step, const NamedOperation& formula, const char* form) {
  if (step.operation != formula.operation) return false;
  for (int i = 0; form[i]; ++i) {
    if (form[i] == 's' && form[i + 1] == 'a' && step.moves[i] && !step.moves[i + 1]) {
      const int32_t array = step.arguments[i];
      step.arguments[i] = step.arguments[i + 1], step.arguments[i + 1] = array;
      step.moves[i] = 0, step.moves[i + 1] = 1;
    }
    if (step.moves[i] != (form[i] == 'a')) return false;
  }
  return true;
}

void join_steps(Step* steps, int64_t count) {
  for (Step* step = steps; steps + count - step >= 3; ++step) {
    Step &mean = step[0], &square = step[1], &decay = step[2];
    const bool decays = steps + count - step >= 4 && has_form(decay, kDescend, "asa");
    Step& update = step[2 + decays];
    if (!has_form(mean, kAverage, "sasa") || !has_form(square, kAverageSquare, "aassa")) continue;
    if (!has_form(update, kAdaptiveDescend, "asaas")) continue;
    const int32_t grad = mean.arguments[3], weight = decay.arguments[0];
    if (square.arguments[0] != grad || square.arguments[1] != grad || square.arguments[4] == mean.result) continue;
    if (update.arguments[2] != mean.result || update.arguments[3] != square.result) continue;
    if (weight == mean.result || weight == square.result) continue;
    if (decays && (decay.arguments[2] != weight || update.arguments[0] != decay.result)) continue;
    mean.operation = decays ? adam<true> : adam<false>;
    square.operation = decay.operation = update.operation = [](const Step&, void* const*, int64_t) { return true; };
  }
}

}  // namespace

void add_arithmetic(Routines& routines) {
  routines.arithmetic = kOperations;
  routines.fused = kFused;
  routines.join_steps = join_steps;
}

}  // namespace sporo::simd::SPORO_ISA
