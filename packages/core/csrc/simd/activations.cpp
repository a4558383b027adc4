// Activations of the form x * gate(x), and their gradients, each as one operation.
#include "simd/elementary.h"

namespace sporo::simd::SPORO_ISA {
namespace {

template <class V>
struct Gate {
  V value, slope;
};

SPORO_OF_VECTORS V within(V x, ItemOf<V> limit) { return at_least(at_most(x, limit), -limit); }

// The logistic function of x, given exp(-|x|).
SPORO_OF_VECTORS Gate<V> logistic(V x, V small) {
  const V large = 1 / (small + 1), other = small * large;
  return {x < 0 ? other : large, other * large};
}

// The normal distribution function. The polynomial is a fit of its tail times exp(x * x / 2) / t.
// Beyond its `kLimit` a gate is flat. Stopping there keeps an infinity from meeting a zero.
struct Normal {
  static constexpr float kLimit = 40;
  static SPORO_INLINE Gate<Floats> at(Floats x) {
    const Floats bell = decay(x * x * -0.5f), t = 1.f / (magnitude(x) * 0.3f + 1.f);
    const Floats tail = bell * t *
                        polynomial(t, 1.196292989e-1f, 1.207539560e-1f, 9.991348458e-2f, 1.285616775e-1f,
                                   -5.368378674e-2f, 2.063537066e-1f, -1.572032216e-1f, 3.567481184e-2f);
    return {x < 0.f ? tail : 1.f - tail, bell * 0.398942280f};
  }
  static SPORO_INLINE Gate<Float64s> at(Float64s x) {
    return {erfc(x * -0.7071067811865476) * 0.5, exp(x * x * -0.5) * 0.3989422804014327};
  }
};

// (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3))) / 2
struct NearlyNormal {
  static constexpr float kLimit = 40;
  template <class V, class T = ItemOf<V>>
  static SPORO_INLINE Gate<V> at(V x) {
    constexpr T kLinear = 1.5957691216057308, kCubic = kLinear * T(0.044715);
    const Gate<V> gate = logistic(x, decay(-magnitude(x) * (x * x * kCubic + kLinear)));
    return {gate.value, gate.slope * (x * x * (3 * kCubic) + kLinear)};
  }
};

struct Logistic {
  static constexpr float kLimit = 1000;
  template <class V>
  static SPORO_INLINE Gate<V> at(V x) {
    return logistic(x, decay(-magnitude(x)));
  }
};

struct Ramp {
  static constexpr float kLimit = 4;
  template <class V, class T = ItemOf<V>>
  static SPORO_INLINE Gate<V> at(V x) {
    return {(within(x, 3) + 3) / 6, magnitude(x) < 3 ? splat(T(1) / 6) : V{}};
  }
};

template <class Kind, class T>
bool gated(const Step& step, void* const* values, int64_t count) {
  const T* in = static_cast<const T*>(values[step.arguments[0]]);
  T* out = static_cast<T*>(values[step.result]);
  for (int64_t i = 0; i < count; i += SPORO_VECTOR_BYTES / sizeof(T)) {
    const Vector<T> x = at_least(load(in + i), -Kind::kLimit);
    store(out + i, x * Kind::at(at_most(x, Kind::kLimit)).value);
  }
  return true;
}

template <class Kind, class T>
bool gated_grad(const Step& step, void* const* values, int64_t count) {
  const T* grads = static_cast<const T*>(values[step.arguments[0]]);
  const T* in = static_cast<const T*>(values[step.arguments[1]]);
  T* out = static_cast<T*>(values[step.result]);
  const int64_t grad_step = step.moves[0], in_step = step.moves[1];
  for (int64_t i = 0; i < count; i += SPORO_VECTOR_BYTES / sizeof(T)) {
    const Vector<T> x = within(load(in + i * in_step), Kind::kLimit);
    const auto gate = Kind::at(x);
    store(out + i, load(grads + i * grad_step) * (x * gate.slope + gate.value));
  }
  return true;
}

#define SPORO_GATED(name, Kind)                                                                  \
  {name, DType::float32, 1, gated<Kind, float>}, {name, DType::float64, 1, gated<Kind, double>}, \
      {name "_grad", DType::float32, 2, gated_grad<Kind, float>}, {                              \
    name "_grad", DType::float64, 2, gated_grad<Kind, double>                                    \
  }

constexpr NamedOperation kOperations[] = {
    SPORO_GATED("gelu", Normal),
    SPORO_GATED("gelu_tanh", NearlyNormal),
    SPORO_GATED("silu", Logistic),
    SPORO_GATED("hardswish", Ramp),
    {},
};

}  // namespace

void add_activations(Routines& routines) { routines.activations = kOperations; }

}  // namespace sporo::simd::SPORO_ISA
