// Loops over the functions of math.h.
#include "simd/math.h"

namespace sporo::simd::SPORO_ISA {
namespace {

template <Floats (*function)(Floats)>
bool map(const Step& step, void* const* values, int64_t count) {
  const float* in = static_cast<const float*>(values[step.arguments[0]]);
  float* out = static_cast<float*>(values[step.result]);
  for (int64_t i = 0; i < count; i += kLanes) store(out + i, function(load(in + i)));
  return true;
}

template <bool kCosine>
SPORO_INLINE Floats any_sine(Floats x) {
  Floats result = sine(x, kCosine);
  const Int32s large = magnitude(x) > kLargestReducedAngle;
  if (sum_lanes(large ? splat(1.f) : Floats{}) == 0) return result;
  for (int i = 0; i < kLanes; ++i) {
    if (large[i]) result[i] = kCosine ? __builtin_cosf(x[i]) : __builtin_sinf(x[i]);
  }
  return result;
}

constexpr NamedOperation kOperations[] = {
    {"exp", DType::float32, 1, map<exp>},
    {"log", DType::float32, 1, map<log>},
    {"tanh", DType::float32, 1, map<tanh>},
    {"sigmoid", DType::float32, 1, map<sigmoid>},
    {"erf", DType::float32, 1, map<erf>},
    {"sin", DType::float32, 1, map<any_sine<false>>},
    {"cos", DType::float32, 1, map<any_sine<true>>},
    {"floor", DType::float32, 1, map<floor>},
    {"ceil", DType::float32, 1, map<ceil>},
    {"round", DType::float32, 1, map<round_to_even>},
    {"trunc", DType::float32, 1, map<trunc>},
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
