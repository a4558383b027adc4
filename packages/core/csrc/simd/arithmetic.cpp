// Element-wise operations that round once or not at all. This file is compiled without contraction, so a fused pair
// gives the same bits as its two operations.
#include "simd/elementary.h"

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
  const int64_t upcoming_bytes = step.upcoming_item_size * kItems;
  const char* upcoming = static_cast<const char*>(values[step.upcoming]) + count * step.upcoming_item_size;
  for (T *out = static_cast<T*>(values[step.result]), *end = out + count; out < end; out += kItems) {
    if (upcoming_bytes) {
      __builtin_prefetch(upcoming);
      __builtin_prefetch(upcoming + upcoming_bytes / 2);
      upcoming += upcoming_bytes;
    }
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

// A row's last vector overlaps its neighbour. It is computed first, since the result may replace an argument.
template <class T, int Arity, class Op>
void map_rows(const RowStep& step, void* const* values, int64_t rows, int64_t length) {
  constexpr int kWidth = SPORO_VECTOR_BYTES / sizeof(T);
  const int64_t last = length - kWidth;
  const T* starts[Arity];
  int64_t moves[Arity], row_strides[Arity];
  SPORO_UNROLL
  for (int k = 0; k < Arity; ++k) {
    starts[k] = static_cast<const T*>(values[step.arguments[k]]);
    moves[k] = step.moves[k], row_strides[k] = step.row_strides[k];
  }
  for (T* out = static_cast<T*>(values[step.result]); rows--; out += length) {
    Vector<T> repeated[Arity], x[Arity];
    const T* in[Arity];
    SPORO_UNROLL
    for (int k = 0; k < Arity; ++k) {
      if (!moves[k]) repeated[k] = splat(*starts[k]);
      in[k] = moves[k] ? starts[k] : reinterpret_cast<const T*>(repeated + k);
      x[k] = load(in[k] + moves[k] * last);
      starts[k] += row_strides[k];
    }
    const Vector<T> end = Op::apply(x);
    for (int64_t i = 0; i < last; i += kWidth) {
      SPORO_UNROLL
      for (int k = 0; k < Arity; ++k) x[k] = load(in[k]), in[k] += moves[k] * kWidth;
      store(out + i, Op::apply(x));
    }
    store(out + last, end);
  }
}

template <class T, int Arity, class Op>
constexpr NamedOperation named(const char* name, DType type) {
  return {name, type, Arity, map<T, Arity, Op>, map_rows<T, Arity, Op>};
}

template <class V, class Mask>
SPORO_INLINE V truth(Mask mask) {
  return mask ? V{} + 1 : V{};
}

template <class V>
SPORO_INLINE V signs(V x) {
  return x > 0 ? V{} + 1 : x < 0 ? -(V{} + 1) : x == 0 ? V{} : x;
}

template <class V>
SPORO_INLINE V clamped(const V* x) {
  const V raised = x[0] < x[1] ? x[1] : x[0];
  return x[2] < raised ? x[2] : raised;
}

template <class V>
constexpr int kItemBits = 8 * sizeof(V{}[0]);

// Of unsigned vectors. A negative count shifts everything out, like one that is too large.
template <class V>
SPORO_INLINE V shifted_left(V x, V by) {
  return by < kItemBits<V> ? x << (by & (kItemBits<V> - 1)) : V{};
}
template <class V>
SPORO_INLINE V shifted_right(V x, V by) {
  using Signed = IntegersOf<V>;
  return bit_cast<V>(bit_cast<Signed>(x) >> bit_cast<Signed>(by < kItemBits<V> ? by : V{} + (kItemBits<V> - 1)));
}

// A complex number is stored as its two parts.
template <class T, int kWhich>
bool take_part(const Step& step, void* const* values, int64_t count) {
  constexpr int kWidth = SPORO_VECTOR_BYTES / sizeof(T);
  const T* in = static_cast<const T*>(values[step.arguments[0]]);
  T* out = static_cast<T*>(values[step.result]);
  for (int64_t i = 0; i < count; i += kWidth) {
    __builtin_prefetch(in + 2 * (count + i) + kWhich * kWidth);  // the two parts share the work for the next tile
    store(out + i, picked<kWidth, kWhich, 4, 2>(load(in + 2 * i), load(in + 2 * i + kWidth)));
  }
  return true;
}

template <class T>
bool pair_parts(const Step& step, void* const* values, int64_t count) {
  constexpr int kWidth = SPORO_VECTOR_BYTES / sizeof(T);
  const T *reals = static_cast<const T*>(values[step.arguments[0]]),
          *imags = static_cast<const T*>(values[step.arguments[1]]);
  T* out = static_cast<T*>(values[step.result]);
  const int64_t real_step = step.moves[0], imag_step = step.moves[1];
  for (int64_t i = 0; i < count; i += kWidth) {
    const Vector<T> real = load(reals + i * real_step), imag = load(imags + i * imag_step);
    __builtin_prefetch(out + 2 * (count + i), 1), __builtin_prefetch(out + 2 * (count + i) + kWidth, 1);
    store(out + 2 * i, picked<kWidth, 0, 1, kWidth>(real, imag));
    store(out + 2 * i + kWidth, picked<kWidth, kWidth / 2, 1, kWidth>(real, imag));
  }
  return true;
}

// Repeats one item, up to the end of a block.
template <class T>
bool fill(const Step& step, void* const* values, int64_t count) {
  const Vector<T> copies = splat(*static_cast<const T*>(values[step.arguments[0]]));
  T* out = static_cast<T*>(values[step.result]);
  for (int64_t i = 0; i < count; i += kBlockBytes / sizeof(T)) {
    SPORO_UNROLL
    for (int j = 0; j < kBlockBytes; j += SPORO_VECTOR_BYTES) store(out + i + j / sizeof(T), copies);
  }
  return true;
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
SPORO_OP(Copy, x[0]);
SPORO_OP(ClearSign, x[0] & (~V{} >> 1));
SPORO_OP(FlipSign, x[0] ^ ~(~V{} >> 1));
SPORO_OP(IntegerAbs, bit_cast<IntegersOf<V>>(x[0]) < 0 ? -x[0] : x[0]);
SPORO_OP(ShiftLeft, shifted_left(x[0], x[1]));
SPORO_OP(ShiftRight, shifted_right(x[0], x[1]));
SPORO_OP(Sign, signs(x[0]));
SPORO_OP(Relu, relu(x[0]));
SPORO_OP(Relu6, at_most_six(relu(x[0])));
SPORO_OP(Sqrt, sqrt(x[0]));
SPORO_OP(Rsqrt, 1 / sqrt(x[0]));
SPORO_OP(CopySign, with_sign(x[0], x[1] == x[1] ? x[1] : V{}));
SPORO_OP(Flush, flushed(x[0]));
SPORO_OP(Add, x[0] + x[1]);
SPORO_OP(Sub, x[0] - x[1]);
SPORO_OP(Mul, x[0] * x[1]);
SPORO_OP(Div, x[0] / x[1]);
SPORO_OP(Maximum, maximum(x[0], x[1]));
SPORO_OP(Minimum, minimum(x[0], x[1]));
SPORO_OP(AtLeast, x[0] < x[1] ? x[1] : x[0]);
SPORO_OP(AtMost, x[1] < x[0] ? x[1] : x[0]);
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

// On the bits of halves, where those of a NaN exceed those of infinity.
template <uint16_t kInfinite>
SPORO_OP(CopySignBit, (x[0] & 0x7fff) | ((x[1] & 0x7fff) > kInfinite ? V{} : x[1] & 0x8000));

// An operation of float32 on bfloat16. The even and the odd items are widened apart, which needs no shuffle.
template <class Op>
struct OnBfloat16 {
  static SPORO_INLINE Vector<uint16_t> apply(const Vector<uint16_t>* x) {
    const Bits a = bit_cast<Bits>(x[0]), b = bit_cast<Bits>(x[1]);
    const Floats even[] = {bit_cast<Floats>(a << 16), bit_cast<Floats>(b << 16)};
    const Floats odd[] = {bit_cast<Floats>(a & 0xffff0000), bit_cast<Floats>(b & 0xffff0000)};
    return bit_cast<Vector<uint16_t>>(rounded(Op::apply(even)) >> 16 | (rounded(Op::apply(odd)) & 0xffff0000));
  }

  // A NaN that comes of two bfloat16 has no low bit set, so no carry can spoil it.
  static SPORO_INLINE Bits rounded(Floats x) { return bit_cast<Bits>(x) + 0x7fff + (bit_cast<Bits>(x) >> 16 & 1); }
};

#define SPORO_FUSED_FOR(T, type, name, arity, expression)                            \
  [] {                                                                               \
    struct Op {                                                                      \
      static SPORO_INLINE Vector<T> apply(const Vector<T>* x) { return expression; } \
    };                                                                               \
    return named<T, arity, Op>(name, DType::type);                                   \
  }()
#define SPORO_FUSED(...) SPORO_FUSED_FOR(float, float32, __VA_ARGS__)
#define SPORO_FUSED_FLOATS(...) SPORO_FUSED(__VA_ARGS__), SPORO_FUSED_FOR(double, float64, __VA_ARGS__)
#define SPORO_FUSED_INT32(...) SPORO_FUSED_FOR(uint32_t, int32, __VA_ARGS__)
#define SPORO_FUSED_CHOICE(...)                                                  \
  SPORO_FUSED_FLOATS(__VA_ARGS__), SPORO_FUSED_FOR(int32_t, int32, __VA_ARGS__), \
      SPORO_FUSED_FOR(int64_t, int64, __VA_ARGS__)

#define SPORO_FOR(type, T, name, arity, Op) named<T, arity, Op>(name, DType::type)
#define SPORO_FLOATS(...) SPORO_FOR(float32, float, __VA_ARGS__), SPORO_FOR(float64, double, __VA_ARGS__)
// Integers whose order matters.
#define SPORO_ORDERED(...)                                                            \
  SPORO_FOR(uint8, uint8_t, __VA_ARGS__), SPORO_FOR(int8, int8_t, __VA_ARGS__),       \
      SPORO_FOR(int16, int16_t, __VA_ARGS__), SPORO_FOR(int32, int32_t, __VA_ARGS__), \
      SPORO_FOR(int64, int64_t, __VA_ARGS__)
// Others are computed as unsigned, where wrapping is defined.
#define SPORO_WIDE(...) SPORO_FOR(int32, uint32_t, __VA_ARGS__), SPORO_FOR(int64, uint64_t, __VA_ARGS__)
#define SPORO_SIGNED(...) \
  SPORO_FOR(int8, uint8_t, __VA_ARGS__), SPORO_FOR(int16, uint16_t, __VA_ARGS__), SPORO_WIDE(__VA_ARGS__)
#define SPORO_WRAPPING(...) SPORO_FOR(uint8, uint8_t, __VA_ARGS__), SPORO_SIGNED(__VA_ARGS__)
#define SPORO_HALVES(...) SPORO_FOR(float16, uint16_t, __VA_ARGS__), SPORO_FOR(bfloat16, uint16_t, __VA_ARGS__)
#define SPORO_ANY(INTEGERS, ...) SPORO_FLOATS(__VA_ARGS__), SPORO_##INTEGERS(__VA_ARGS__)

constexpr NamedOperation kOperations[] = {
    SPORO_ANY(WRAPPING, "as_bool", 1, AsBool),
    SPORO_ANY(WRAPPING, "neg", 1, Neg),
    SPORO_ANY(ORDERED, "sign", 1, Sign),
    SPORO_ANY(ORDERED, "relu", 1, Relu),
    SPORO_ANY(ORDERED, "relu6", 1, Relu6),
    SPORO_ANY(WRAPPING, "add", 2, Add),
    SPORO_ANY(WRAPPING, "sub", 2, Sub),
    SPORO_ANY(WRAPPING, "mul", 2, Mul),
    SPORO_ANY(ORDERED, "maximum", 2, Maximum),
    SPORO_ANY(ORDERED, "minimum", 2, Minimum),
    SPORO_FLOATS("at_least", 2, AtLeast),
    SPORO_FLOATS("at_most", 2, AtMost),
    SPORO_ORDERED("at_least", 2, Maximum),
    SPORO_ORDERED("at_most", 2, Minimum),
    SPORO_ANY(WRAPPING, "eq", 2, Eq),
    SPORO_ANY(WRAPPING, "ne", 2, Ne),
    SPORO_ANY(ORDERED, "lt", 2, Lt),
    SPORO_ANY(ORDERED, "le", 2, Le),
    SPORO_ANY(WRAPPING, "where", 3, Where),
    SPORO_FLOATS("relu_grad", 2, ReluGrad),
    SPORO_FLOATS("relu6_grad", 2, Relu6Grad),
    SPORO_FOR(int64, int64_t, "relu_grad", 2, ReluGrad),
    SPORO_FOR(int64, int64_t, "relu6_grad", 2, Relu6Grad),
    SPORO_FLOATS("leak", 3, Leak),
    SPORO_FLOATS("masked_mul", 3, MaskedMul),
    SPORO_FLOATS("copysign", 2, CopySign),
    SPORO_FLOATS("div", 2, Div),
    SPORO_FLOATS("sqrt", 1, Sqrt),
    SPORO_FLOATS("rsqrt", 1, Rsqrt),
    SPORO_FLOATS("flush", 1, Flush),
    SPORO_FOR(bfloat16, uint16_t, "add", 2, OnBfloat16<Add>),
    SPORO_FOR(bfloat16, uint16_t, "sub", 2, OnBfloat16<Sub>),
    SPORO_FOR(bfloat16, uint16_t, "mul", 2, OnBfloat16<Mul>),
    SPORO_FOR(bfloat16, uint16_t, "div", 2, OnBfloat16<Div>),
    SPORO_HALVES("neg", 1, FlipSign),
    SPORO_FOR(float16, uint16_t, "copysign", 2, CopySignBit<0x7c00>),
    SPORO_FOR(bfloat16, uint16_t, "copysign", 2, CopySignBit<0x7f80>),
    SPORO_HALVES("abs", 1, ClearSign),
    SPORO_FOR(float32, uint32_t, "abs", 1, ClearSign),
    SPORO_FOR(float64, uint64_t, "abs", 1, ClearSign),
    SPORO_FOR(uint8, uint8_t, "abs", 1, Copy),
    SPORO_SIGNED("abs", 1, IntegerAbs),
    SPORO_WRAPPING("bit_and", 2, BitAnd),
    SPORO_WRAPPING("bit_or", 2, BitOr),
    SPORO_WRAPPING("bit_xor", 2, BitXor),
    SPORO_WIDE("shift_left", 2, ShiftLeft),
    SPORO_WIDE("shift_right", 2, ShiftRight),
    // Only the compiler writes these.
    {"real part", DType::float32, 1, take_part<float, 0>},
    {"real part", DType::float64, 1, take_part<double, 0>},
    {"imaginary part", DType::float32, 1, take_part<float, 1>},
    {"imaginary part", DType::float64, 1, take_part<double, 1>},
    {"both parts", DType::float32, 2, pair_parts<float>},
    {"both parts", DType::float64, 2, pair_parts<double>},
    // These two move any items of their type's size.
    SPORO_SIGNED("copy", 1, Copy),
    {"fill", DType::int8, 1, fill<uint8_t>},
    {"fill", DType::int16, 1, fill<uint16_t>},
    {"fill", DType::int32, 1, fill<uint32_t>},
    {"fill", DType::int64, 1, fill<uint64_t>},
    {},
};

constexpr NamedOperation kDescend = SPORO_FUSED("sub(_,mul(_,_))", 3, x[0] - x[1] * x[2]);
constexpr NamedOperation kAverage = SPORO_FUSED("flush(add(mul(_,_),mul(_,_)))", 4, flushed(x[0] * x[1] + x[2] * x[3]));
constexpr NamedOperation kAverageSquare =
    SPORO_FUSED("flush(add(mul(mul(_,_),_),mul(_,_)))", 5, flushed(x[0] * x[1] * x[2] + x[3] * x[4]));
constexpr NamedOperation kAdaptiveDescend =
    SPORO_FUSED("sub(_,div(mul(_,_),add(sqrt(_),_)))", 5, x[0] - x[1] * x[2] / (sqrt(x[3]) + x[4]));

// The steps of optimizers, normalisation, residual sums, polynomials and choices. The divider works while the other
// units do.
constexpr NamedOperation kFused[] = {
    kAdaptiveDescend,
    SPORO_FUSED("sub(_,mul(div(_,add(sqrt(_),_)),_))", 5, x[0] - x[1] / (sqrt(x[2]) + x[3]) * x[4]),
    kAverageSquare,
    kAverage,
    SPORO_FUSED("flush(add(mul(_,_),_))", 3, flushed(x[0] * x[1] + x[2])),
    SPORO_FUSED("add(mul(mul(_,_),_),mul(_,_))", 5, x[0] * x[1] * x[2] + x[3] * x[4]),
    SPORO_FUSED_FLOATS("add(mul(_,_),mul(_,_))", 4, x[0] * x[1] + x[2] * x[3]),
    SPORO_FUSED_FLOATS("add(mul(add(mul(_,_),_),_),_)", 5, (x[0] * x[1] + x[2]) * x[3] + x[4]),
    SPORO_FUSED_FLOATS("sub(mul(_,_),mul(_,_))", 4, x[0] * x[1] - x[2] * x[3]),
    SPORO_FUSED("add(mul(mul(_,_),_),_)", 4, x[0] * x[1] * x[2] + x[3]),
    SPORO_FUSED("add(mul(div(_,_),_),_)", 4, x[0] / x[1] * x[2] + x[3]),
    SPORO_FUSED("add(mul(sub(_,_),_),_)", 4, (x[0] - x[1]) * x[2] + x[3]),
    SPORO_FUSED("div(_,add(sqrt(_),_))", 3, x[0] / (sqrt(x[1]) + x[2])),
    SPORO_FUSED_FLOATS("add(mul(_,_),_)", 3, x[0] * x[1] + x[2]),
    SPORO_FUSED_FLOATS("sub(mul(_,_),_)", 3, x[0] * x[1] - x[2]),
    kDescend,
    SPORO_FUSED("sub(_,div(_,_))", 3, x[0] - x[1] / x[2]),
    SPORO_FUSED_FLOATS("mul(mul(_,_),_)", 3, x[0] * x[1] * x[2]),
    SPORO_FUSED_FLOATS("mul(add(_,_),_)", 3, (x[0] + x[1]) * x[2]),
    SPORO_FUSED_FLOATS("mul(sub(_,_),_)", 3, (x[0] - x[1]) * x[2]),
    SPORO_FUSED("mul(div(_,_),_)", 3, x[0] / x[1] * x[2]),
    SPORO_FUSED("div(mul(_,_),_)", 3, x[0] * x[1] / x[2]),
    SPORO_FUSED("div(sub(_,_),_)", 3, (x[0] - x[1]) / x[2]),
    SPORO_FUSED_CHOICE("where(lt(_,_),_,_)", 4, x[0] < x[1] ? x[2] : x[3]),
    SPORO_FUSED_CHOICE("where(le(_,_),_,_)", 4, x[0] <= x[1] ? x[2] : x[3]),
    SPORO_FUSED_CHOICE("where(eq(_,_),_,_)", 4, x[0] == x[1] ? x[2] : x[3]),
    SPORO_FUSED_CHOICE("where(ne(_,_),_,_)", 4, x[0] != x[1] ? x[2] : x[3]),
    SPORO_FUSED("div(_,sqrt(_))", 2, x[0] / sqrt(x[1])),
    SPORO_FUSED_FLOATS("at_most(at_least(_,_),_)", 3, clamped(x)),
    SPORO_FUSED_FOR(int32_t, int32, "at_most(at_least(_,_),_)", 3, clamped(x)),
    SPORO_FUSED_FOR(uint8_t, uint8, "at_most(at_least(_,_),_)", 3, clamped(x)),
    SPORO_FUSED_INT32("add(mul(mul(_,_),_),mul(_,_))", 5, x[0] * x[1] * x[2] + x[3] * x[4]),
    SPORO_FUSED_INT32("add(mul(_,_),_)", 3, x[0] * x[1] + x[2]),
    SPORO_FUSED_INT32("sub(_,mul(_,_))", 3, x[0] - x[1] * x[2]),
    SPORO_FUSED("abs(sub(_,_))", 2, magnitude(x[0] - x[1])),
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
    store(updated + i, weight - rate * m / (sqrt(v) + epsilon));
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
