// Fourier transforms of short lines, a vector of them at a time.
#include <cmath>

#include "kernels/kernels.h"
#include "runtime/allocator.h"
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

// A pass takes time in proportion to its radix. Where one is large, two transforms of a longer line are quicker.
int64_t padded_length(int64_t length) {
  constexpr int64_t kLargestRadix = 97, kLargestQuickRadix = 5;
  if (length == 1 || radices_of(length).back() <= kLargestRadix) return length;
  int64_t padded = round_up(2 * length, 16);
  while (radices_of(padded).back() > kLargestQuickRadix) padded += 16;
  return padded;
}

// The parts of exp(-2 pi i k / length) or its conjugate, from angles of at most a quarter turn, so that zeros are
// exact.
template <class T>
std::vector<T> roots_of_unity(int64_t length, bool is_inverse) {
  const auto sine = [&](int64_t steps) {  // of which a quarter turn has `length`
    const int64_t folded = std::abs((steps + 3 * length) % (4 * length) - 2 * length) - length;
    return static_cast<T>(std::sin(M_PI / 2 * folded / length));
  };
  std::vector<T> roots;
  for (int64_t k = 0; k < length; ++k)
    roots.insert(roots.end(), {sine(4 * k + length), is_inverse ? sine(4 * k) : -sine(4 * k)});
  return roots;
}

template <class T>
Kernel plan_lines(int64_t outer, int64_t length, int64_t inner, bool is_inverse, bool has_real_input,
                  bool has_real_output);

// As jk = (j^2 + k^2 - (k - j)^2) / 2, a transform is a convolution between two products with exp(-pi i k^2 / length).
template <class T>
std::pair<std::vector<T>, std::vector<T>> chirp_and_filter(int64_t length, int64_t padded, bool is_inverse) {
  if (padded == length) return {};
  const std::vector<double> roots = roots_of_unity<double>(2 * length, is_inverse);
  std::vector<double> taps(2 * padded), filter(2 * padded);
  std::vector<T> chirp;
  for (int64_t k = 0; k < length; ++k) {
    const double* root = &roots[k * k % (2 * length) * 2];
    chirp.insert(chirp.end(), root, root + 2);
    for (int64_t at : {k, (padded - k) % padded}) taps[2 * at] = root[0] / padded, taps[2 * at + 1] = -root[1] / padded;
  }
  const Kernel transform = plan_lines<double>(1, padded, 1, is_inverse, false, false);
  void* const buffers[] = {taps.data(), filter.data()};
  transform.run(buffers, Scratch(transform.scratch_bytes(1)).data(), 1);
  return {chirp, {filter.begin(), filter.end()}};
}

template <class T>
Kernel plan_lines(int64_t outer, int64_t length, int64_t inner, bool is_inverse, bool has_real_input,
                  bool has_real_output) {
  const simd::Routines& routines = simd::routines();
  const int64_t kept = length / 2 + 1, in_parts = has_real_input ? 1 : 2, out_parts = has_real_output ? 1 : 2;
  const int64_t in_size = has_real_output ? kept : length, out_size = has_real_input ? kept : length;
  Kernel kernel({slot_of<T>({outer, in_size, inner, in_parts})}, {slot_of<T>({outer, out_size, inner, out_parts})});
  const int64_t lanes = routines.lanes * sizeof(float) / sizeof(T), padded = padded_length(length);
  const Part<T> points(kernel.thread_scratch, {2, padded, 2, lanes});
  // The lanes follow whichever of the two other axes fills them better.
  const bool follows_inner = outer * ceil_div(inner, lanes) < inner * ceil_div(outer, lanes) || inner >= 4 * lanes;
  const int64_t lines = follows_inner ? inner : outer, groups = ceil_div(lines, lanes);
  kernel.body = [=, &routines, radices = radices_of(padded), roots = roots_of_unity<T>(padded, is_inverse),
                 factors = chirp_and_filter<T>(length, padded, is_inverse)](const Call& call) {
    call.parallel_each(groups * (follows_inner ? outer : inner), 4 * lanes * padded, [&](int64_t task, int thread) {
      const int64_t first = task % groups * lanes, block = follows_inner ? task / groups : first,
                    column = follows_inner ? first : task / groups;
      const auto side = [&](int buffer, int64_t size, int64_t parts) -> simd::FourierLines::Side {
        T* start = call.at<T>(buffer) + (block * size * inner + column) * parts;
        return {start, parts, (follows_inner ? 1 : size * inner) * parts, inner * parts};
      };
      const auto transform = sizeof(T) == 4 ? routines.float_fourier : routines.double_fourier;
      transform({side(0, in_size, in_parts), side(1, out_size, out_parts), std::min(lanes, lines - first), length,
                 padded, radices.data(), roots.data(), factors.first.data(), factors.second.data(),
                 points.in(call.local<char>(thread)), routines.transpose});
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
