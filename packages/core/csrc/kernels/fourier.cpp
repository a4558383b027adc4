// Fourier transforms of short lines, a vector of them at a time.
#include <cmath>

#include "kernels/kernels.h"
#include "simd/dispatch.h"

namespace sporo {
namespace {

Ints radices_of(int64_t length) {
  Ints radices;
  for (; length % 4 == 0; length /= 4) radices.push_back(4);
  for (int64_t prime = 2; length > 1; ++prime) {
    for (; length % prime == 0; length /= prime) radices.push_back(prime);
  }
  return radices;
}

// The parts of exp(-2 pi i k / length). Each comes from an angle of at most a quarter turn, so zeros are exact.
template <class T>
std::vector<T> roots_of_unity(int64_t length) {
  const auto sine = [&](int64_t steps) {  // of which a quarter turn has `length`
    const int64_t folded = std::abs((steps + 3 * length) % (4 * length) - 2 * length) - length;
    return static_cast<T>(std::sin(M_PI / 2 * folded / length));
  };
  std::vector<T> roots;
  for (int64_t k = 0; k < length; ++k) roots.insert(roots.end(), {sine(4 * k + length), -sine(4 * k)});
  return roots;
}

template <class T>
Kernel plan_lines(int64_t outer, int64_t length, int64_t inner, bool is_inverse, bool has_real_input,
                  bool has_real_output) {
  constexpr int kMostLanes = 16;
  const simd::Routines& routines = simd::routines();
  const int64_t kept = length / 2 + 1, in_parts = has_real_input ? 1 : 2, out_parts = has_real_output ? 1 : 2;
  const int64_t in_size = has_real_output ? kept : length, out_size = has_real_input ? kept : length;
  Kernel kernel({slot_of<T>({outer, in_size, inner, in_parts})}, {slot_of<T>({outer, out_size, inner, out_parts})});
  const int64_t lanes = routines.lanes * sizeof(float) / sizeof(T), lines = outer * inner;
  const Part<T> points(kernel.thread_scratch, {2, length, 2, lanes});
  const auto transform = sizeof(T) == 4 ? routines.float_fourier : routines.double_fourier;
  kernel.body = [=, radices = radices_of(length), roots = roots_of_unity<T>(length)](const Call& call) {
    call.parallel_each(ceil_div(lines, lanes), 8 * lanes * length, [&](int64_t group, int thread) {
      const int64_t first = group * lanes, count = std::min(lanes, lines - first);
      const void* in[kMostLanes];
      void* out[kMostLanes];
      for (int64_t lane = 0, block = first / inner, column = first % inner; lane < count; ++lane) {
        in[lane] = call.at<const T>(0) + (block * in_size * inner + column) * in_parts;
        out[lane] = call.at<T>(1) + (block * out_size * inner + column) * out_parts;
        if (++column == inner) column = 0, ++block;
      }
      transform({in, out, count, length, inner, radices.data(), roots.data(), points.in(call.local<char>(thread)),
                 is_inverse, has_real_input, has_real_output});
    });
  };
  return kernel;
}

}  // namespace

Kernel plan_fourier(const std::string& dtype, int64_t outer, int64_t length, int64_t inner, bool is_inverse,
                    bool has_real_input, bool has_real_output) {
  require(dtype == "float32" || dtype == "float64", "fourier: the parts must be float32 or float64");
  require(length > 0 && length <= 1 << 16, "fourier: the length must be from 1 to 65,536");
  require(!has_real_input || !has_real_output, "fourier: only one side can be real");
  const auto plan = dtype == "float32" ? plan_lines<float> : plan_lines<double>;
  return plan(outer, length, inner, is_inverse, has_real_input, has_real_output);
}

}  // namespace sporo
