// Lets g++ build a kernel's CUDA C. It includes nothing, because there are thousands of kernels to build.
#define __global__
#define __device__
#define __launch_bounds__(...)
#define __shared__ static

struct Place {
  unsigned x, y, z;
};
// scheduler.cpp has these.
extern "C" Place threadIdx, blockIdx, blockDim, gridDim;
extern "C" void __syncthreads();
extern "C" void exchange_in_warp(void* value, unsigned size, int distance);

template <class Number>
Number __shfl_xor_sync(unsigned, Number value, int distance) {
  exchange_in_warp(&value, sizeof value, distance);
  return value;
}

template <class Number>
Number __shfl_sync(unsigned mask, Number value, int lane) {
  return __shfl_xor_sync(mask, value, threadIdx.x % 32 ^ lane);
}

// Only the overloads that CUDA has.
#define ATOMIC_ADD(Number)                            \
  inline Number atomicAdd(Number* at, Number value) { \
    return (*at += value) - value;                    \
  }
ATOMIC_ADD(float) ATOMIC_ADD(double) ATOMIC_ADD(unsigned long long)
inline void atomicMax(unsigned long long* at, unsigned long long value) { *at = *at < value ? value : *at; }
inline unsigned long long atomicCAS(unsigned long long* at, unsigned long long expected, unsigned long long value) {
  const unsigned long long old = *at;
  if (old == expected) *at = value;
  return old;
}

inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline float half_to_float(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short float_to_half(float x) { return __builtin_bit_cast(unsigned short, _Float16(x)); }

namespace {
#define UNARY(name)                                            \
  inline float name(float x) { return __builtin_##name##f(x); } \
  inline double name(double x) { return __builtin_##name(x); }
#define BINARY(name)                                                       \
  inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
  inline double name(double x, double y) { return __builtin_##name(x, y); }
UNARY(fabs) UNARY(sqrt) UNARY(exp) UNARY(expm1) UNARY(log) UNARY(log1p) UNARY(log2) UNARY(log10) UNARY(sin) UNARY(cos)
UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh)
UNARY(atanh) UNARY(erf) UNARY(erfc) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint)
BINARY(pow) BINARY(atan2) BINARY(fmod) BINARY(copysign) BINARY(hypot) BINARY(fmax)
inline float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
inline float __fdividef(float a, float b) { return a / b; }
inline float rsqrt(float x) { return 1 / sqrt(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
}  // namespace

namespace rig {
// A parameter as Python checks it: its size, times 4, plus its kind.
template <class Parameter>
constexpr int kDescription = sizeof(Parameter) * 4 + (__is_class(Parameter) ? 3 : 0);
template <>
constexpr int kDescription<double> = 8 * 4 + 1;
template <class Item>
constexpr int kDescription<Item*> = 8 * 4 + 2;

template <class... Parameters>
const int* describe(void (*)(Parameters...)) {
  static constexpr int descriptions[] = {kDescription<Parameters>..., 0};
  return descriptions;
}

template <int... kPositions>
struct Caller {
  template <class... Parameters>
  static void call(void (*kernel)(Parameters...), void** arguments) {
    kernel(*static_cast<Parameters*>(arguments[kPositions])...);
  }
};
template <class... Parameters>
void call(void (*kernel)(Parameters...), void** arguments) {
  Caller<__integer_pack(int(sizeof...(Parameters)))...>::call(kernel, arguments);
}
}  // namespace rig

#define EXPOSE(kernel)                                                    \
  extern "C" const int* describe_##kernel() { return rig::describe(kernel); } \
  extern "C" void call_##kernel(void** arguments) { rig::call(kernel, arguments); }
