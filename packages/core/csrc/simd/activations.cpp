// Activations of the form x * gate(x), and their gradients, each as one operation.
#include "simd/math.h"

namespace sporo::simd::SPORO_ISA {
namespace {

struct Gate {
  Floats value, slope;
};

// Beyond `limit` a gate is flat. Stopping there keeps an infinity from meeting a zero.
SPORO_INLINE Floats at_least(Floats x, float limit) { return x < limit ? splat(limit) : x; }
SPORO_INLINE Floats within(Floats x, float limit) { return at_least(at_most(x, limit), -limit); }

// The logistic function of x, given exp(-|x|).
SPORO_INLINE Gate logistic(Floats x, Floats small) {
  const Floats large = 1.f / (small + 1.f), other = small * large;
  return {x < 0.f ? other : large, other * large};
}

// The normal distribution function. The polynomial is a fit of its tail times exp(x * x / 2) / t.
struct Normal {
  static constexpr float kLimit = 14;
  static SPORO_INLINE Gate at(Floats x) {
    const Floats bell = decay(x * x * -0.5f), t = 1.f / (magnitude(x) * 0.3f + 1.f);
    const Floats tail = bell * t *
                        polynomial(t, 1.196292989e-1f, 1.207539560e-1f, 9.991348458e-2f, 1.285616775e-1f,
                                   -5.368378674e-2f, 2.063537066e-1f, -1.572032216e-1f, 3.567481184e-2f);
    return {x < 0.f ? tail : 1.f - tail, bell * 0.398942280f};
  }
};

// (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3))) / 2
struct NearlyNormal {
  static constexpr float kLimit = 14, kLinear = 1.595769122f, kCubic = kLinear * 0.044715f;
  static SPORO_INLINE Gate at(Floats x) {
    const Gate gate = logistic(x, decay(-magnitude(x) * (x * x * kCubic + kLinear)));
    return {gate.value, gate.slope * (x * x * (3 * kCubic) + kLinear)};
  }
};

struct Logistic {
  static constexpr float kLimit = 128;
  static SPORO_INLINE Gate at(Floats x) { return logistic(x, decay(-magnitude(x))); }
};

struct Ramp {
  static constexpr float kLimit = 4;
  static SPORO_INLINE Gate at(Floats x) {
    return {(within(x, 3) + 3.f) / 6.f, magnitude(x) < 3.f ? splat(1.f / 6) : Floats{}};
  }
};

template <class Kind>
bool gated(const Step& step, void* const* values, int64_t count) {
  const float* in = static_cast<const float*>(values[step.arguments[0]]);
  float* out = static_cast<float*>(values[step.result]);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats x = at_least(load(in + i), -Kind::kLimit);
    store(out + i, x * Kind::at(at_most(x, Kind::kLimit)).value);
  }
  return true;
}

template <class Kind>
bool gated_grad(const Step& step, void* const* values, int64_t count) {
  const float* grads = static_cast<const float*>(values[step.arguments[0]]);
  const float* in = static_cast<const float*>(values[step.arguments[1]]);
  float* out = static_cast<float*>(values[step.result]);
  const int64_t grad_step = step.moves[0], in_step = step.moves[1];
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats x = within(load(in + i * in_step), Kind::kLimit);
    const Gate gate = Kind::at(x);
    store(out + i, load(grads + i * grad_step) * (x * gate.slope + gate.value));
  }
  return true;
}

constexpr NamedOperation kOperations[] = {
    {"gelu", DType::float32, 1, gated<Normal>},
    {"gelu_grad", DType::float32, 2, gated_grad<Normal>},
    {"gelu_tanh", DType::float32, 1, gated<NearlyNormal>},
    {"gelu_tanh_grad", DType::float32, 2, gated_grad<NearlyNormal>},
    {"silu", DType::float32, 1, gated<Logistic>},
    {"silu_grad", DType::float32, 2, gated_grad<Logistic>},
    {"hardswish", DType::float32, 1, gated<Ramp>},
    {"hardswish_grad", DType::float32, 2, gated_grad<Ramp>},
    {},
};

}  // namespace

void add_activations(Routines& routines) { routines.activations = kOperations; }

}  // namespace sporo::simd::SPORO_ISA
