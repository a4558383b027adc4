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
  SPORO_INLINE Complex conjugate() const { return {real, -imag}; }
  SPORO_INLINE Complex turned(const T* root) const {
    return {real * root[0] - imag * root[1], real * root[1] + imag * root[0]};
  }
};

// Gives put(k, frequency k) for `radix` points that lie `gap` apart. The roots of unity of the radix lie so too.
template <class T, class Put>
SPORO_INLINE void butterfly(int64_t radix, Complex<T>* x, int64_t gap, const T* roots, const Put& put) {
  if (radix == 2) return put(0, x[0] + x[gap]), put(1, x[0] - x[gap]);
  if (radix == 4) {
    const Complex<T> a = x[0] + x[2 * gap], b = x[0] - x[2 * gap], c = x[gap] + x[3 * gap],
                     d = (x[gap] - x[3 * gap]) * roots[2 * gap + 1];
    return put(0, a + c), put(1, b.plus_i(d)), put(2, a - c), put(3, b.minus_i(d));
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

// Copies the first points of the lines into the lanes, or back.
template <bool kLoads, int kParts, class T>
void exchange(const FourierLines& job, int64_t points, Complex<T>* x) {
  constexpr int kItems = SPORO_VECTOR_BYTES / sizeof(T);
  const FourierLines::Side side = kLoads ? job.in : job.out;
  T* __restrict lines = static_cast<T*>(side.numbers), * __restrict lanes = reinterpret_cast<T*>(x);
  const auto copy = [&](int64_t point, int64_t lane, int64_t line_stride) __attribute__((always_inline)) {
    for (int part = 0; part < kParts; ++part) {
      T &outer = lines[lane * line_stride + point * side.point_stride + part],
        &inner = lanes[(2 * point + part) * kItems + lane];
      kLoads ? inner = outer : outer = inner;
    }
  };
  if (side.line_stride == kParts && job.count == kItems) {
    for (int64_t point = 0; point < points; ++point) {
#pragma GCC unroll 1  // unrolled, it would not be vectorised
      for (int lane = 0; lane < kItems; ++lane) copy(point, lane, kParts);
    }
    return;
  }
  if constexpr (sizeof(T) == sizeof(float)) {
    if (side.point_stride == kParts && job.count > 2) {
      const int64_t width = points * kParts, step = 2 / kParts * kItems;
      if (kLoads) return job.transpose(lines, side.line_stride, lanes, step, job.count, width);
      return job.transpose(lanes, step, lines, side.line_stride, width, job.count);
    }
  }
  for (int64_t lane = 0; lane < job.count; ++lane) {
    for (int64_t point = 0; point < points; ++point) copy(point, lane, side.line_stride);
  }
}

// Each pass writes the other array, and `x` ends as the one that holds the result.
template <class T>
void run_passes(const FourierLines& job, Complex<T>*& x, Complex<T>*& spare) {
  for (int64_t count = 1, pass = 0; count < job.padded; count *= job.radices[pass++]) {
    const int64_t radix = job.radices[pass];
    const auto step = radix == 2   ? split<2, T>
                      : radix == 3 ? split<3, T>
                      : radix == 4 ? split<4, T>
                      : radix == 5 ? split<5, T>
                                   : split<0, T>;
    step(radix, count, job.padded, static_cast<const T*>(job.roots), x, spare);
    Complex<T>* const result = spare;
    spare = x, x = result;
  }
}

// Bluestein's method. The way back is the same transform, between two conjugations.
template <class T>
void convolve_with_chirp(const FourierLines& job, Complex<T>*& x, Complex<T>*& spare) {
  const T *chirp = static_cast<const T*>(job.chirp), *filter = static_cast<const T*>(job.filter);
  for (int64_t i = 0; i < job.length; ++i) x[i] = x[i].turned(chirp + 2 * i);
  __builtin_memset(x + job.length, 0, (job.padded - job.length) * sizeof *x);
  run_passes(job, x, spare);
  for (int64_t i = 0; i < job.padded; ++i) x[i] = x[i].turned(filter + 2 * i).conjugate();
  run_passes(job, x, spare);
  for (int64_t i = 0; i < job.length; ++i) x[i] = x[i].conjugate().turned(chirp + 2 * i);
}

template <class T>
void transform(const FourierLines& job) {
  const bool has_real_input = job.in.parts == 1, has_real_output = job.out.parts == 1;
  const int64_t length = job.length, kept = length / 2 + 1, given = has_real_output ? kept : length;
  Complex<T>*x = static_cast<Complex<T>*>(job.scratch), *spare = x + job.padded;
  if (has_real_input || job.count * sizeof(T) < SPORO_VECTOR_BYTES) __builtin_memset(x, 0, given * sizeof *x);
  (has_real_input ? exchange<true, 1, T> : exchange<true, 2, T>)(job, given, x);
  for (int64_t i = 0; has_real_output && i < kept; ++i) {
    if (i == 0 || 2 * i == length) {
      x[i].imag = Vector<T>{};
    } else {
      x[length - i] = x[i].conjugate();
    }
  }
  job.padded == length ? run_passes(job, x, spare) : convolve_with_chirp(job, x, spare);
  (has_real_output ? exchange<false, 1, T> : exchange<false, 2, T>)(job, has_real_input ? kept : length, x);
}

}  // namespace

void add_fourier(Routines& routines) {
  routines.float_fourier = transform<float>;
  routines.double_fourier = transform<double>;
}

}  // namespace sporo::simd::SPORO_ISA
