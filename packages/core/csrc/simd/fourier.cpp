// Stockham's self-sorting Fourier transform, on one line in each lane.
#include "simd/vector.h"

namespace sporo::simd::SPORO_ISA {
namespace {

template <class T>
struct Complex {
  Vector<T> real, imag;

  SPORO_INLINE Complex operator+(Complex other) const { return {real + other.real, imag + other.imag}; }
  SPORO_INLINE Complex operator-(Complex other) const { return {real - other.real, imag - other.imag}; }
  SPORO_INLINE Complex operator*(T factor) const { return {real * factor, imag * factor}; }
  SPORO_INLINE Complex plus_i(Complex other) const { return {real - other.imag, imag + other.real}; }
  SPORO_INLINE Complex minus_i(Complex other) const { return {real + other.imag, imag - other.real}; }
  SPORO_INLINE Complex turned(const T* root) const {
    return {real * root[0] - imag * root[1], real * root[1] + imag * root[0]};
  }
};

// Gives put(k, frequency k) for `radix` points that lie `gap` apart. The roots of unity of the radix lie so too.
template <class T, class Put>
SPORO_INLINE void butterfly(int64_t radix, Complex<T>* x, int64_t gap, const T* roots, const Put& put) {
  if (radix == 2) return put(0, x[0] + x[gap]), put(1, x[0] - x[gap]);
  if (radix == 4) {
    const Complex<T> a = x[0] + x[2 * gap], b = x[0] - x[2 * gap], c = x[gap] + x[3 * gap], d = x[gap] - x[3 * gap];
    return put(0, a + c), put(1, b.minus_i(d)), put(2, a - c), put(3, b.plus_i(d));
  }
  // In an odd radix, the sum of two opposite points meets only cosines, and their difference only sines.
  Complex<T> total = x[0];
  for (int64_t j = 1; j <= radix / 2; ++j) {
    const Complex<T> a = x[j * gap], b = x[(radix - j) * gap];
    x[j * gap] = a + b, x[(radix - j) * gap] = a - b, total = total + (a + b);
  }
  put(0, total);
  for (int64_t k = 1; k <= radix / 2; ++k) {
    Complex<T> even = x[0] + x[gap] * roots[2 * k * gap], odd = x[(radix - 1) * gap] * roots[2 * k * gap + 1];
    for (int64_t j = 2, turn = k; j <= radix / 2; ++j) {
      turn += turn + k < radix ? k : k - radix;
      even = even + x[j * gap] * roots[2 * turn * gap];
      odd = odd + x[(radix - j) * gap] * roots[2 * turn * gap + 1];
    }
    put(k, even.plus_i(odd)), put(radix - k, even.minus_i(odd));
  }
}

// Splits each of `count` interleaved transforms into `radix` shorter ones. A `kRadix` of 0 stands for any.
template <int kRadix, class T>
void split(int64_t any_radix, int64_t count, int64_t length, const T* roots, Complex<T>* in, Complex<T>* out) {
  const int64_t radix = kRadix ? kRadix : any_radix, gap = length / radix;
  for (int64_t first = 0; first < gap; first += count) {
    for (int64_t i = 0; i < count; ++i) {
      butterfly(
          radix, in + first + i, gap, roots, [&](int64_t k, Complex<T> y) __attribute__((always_inline)) {
            out[radix * first + k * count + i] = k && first ? y.turned(roots + 2 * k * first) : y;
          });
    }
  }
}

template <class T>
void transform(const FourierLines& job) {
  const int64_t length = job.length, kept = length / 2 + 1;
  const int64_t in_step = job.stride * (job.has_real_input ? 1 : 2),
                out_step = job.stride * (job.has_real_output ? 1 : 2);
  Complex<T>*x = static_cast<Complex<T>*>(job.scratch), *spare = x + length;
  // To exchange the parts before and after a transform makes it the inverse.
  constexpr int kItems = SPORO_VECTOR_BYTES / sizeof(T);
  const int real = job.is_inverse ? kItems : 0, imag = kItems - real;

  const int64_t given = job.has_real_output ? kept : length;
  if (job.has_real_input || job.count < kItems) __builtin_memset(x, 0, given * sizeof *x);
  for (int lane = 0; lane < job.count; ++lane) {
    const T* in = static_cast<const T*>(job.in[lane]);
    T* to = reinterpret_cast<T*>(x) + lane;
    for (int64_t i = 0; i < given; ++i, in += in_step, to += 2 * kItems) {
      to[real] = in[0];
      if (!job.has_real_input) to[imag] = in[1];
    }
  }
  for (int64_t i = 0; job.has_real_output && i < kept; ++i) {
    const bool is_own_mirror = i == 0 || 2 * i == length;
    Complex<T>& mirror = x[is_own_mirror ? i : length - i];
    mirror = x[i];
    Vector<T>& part = job.is_inverse ? mirror.real : mirror.imag;
    part = is_own_mirror ? Vector<T>{} : -part;
  }

  for (int64_t count = 1, pass = 0; count < length; count *= job.radices[pass++]) {
    const int64_t radix = job.radices[pass];
    const auto step = radix == 2   ? split<2, T>
                      : radix == 3 ? split<3, T>
                      : radix == 4 ? split<4, T>
                      : radix == 5 ? split<5, T>
                                   : split<0, T>;
    step(radix, count, length, static_cast<const T*>(job.roots), x, spare);
    Complex<T>* const result = spare;
    spare = x, x = result;
  }

  const int64_t wanted = job.has_real_input ? kept : length;
  for (int lane = 0; lane < job.count; ++lane) {
    const T* from = reinterpret_cast<const T*>(x) + lane;
    T* out = static_cast<T*>(job.out[lane]);
    for (int64_t i = 0; i < wanted; ++i, out += out_step, from += 2 * kItems) {
      out[0] = from[real];
      if (!job.has_real_output) out[1] = from[imag];
    }
  }
}

}  // namespace

void add_fourier(Routines& routines) {
  routines.float_fourier = transform<float>;
  routines.double_fourier = transform<double>;
}

}  // namespace sporo::simd::SPORO_ISA
