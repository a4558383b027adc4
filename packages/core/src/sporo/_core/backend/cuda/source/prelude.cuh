// Starts every kernel's source. NVRTC has no standard library, and NVIDIA's half headers would triple compile times.
// Every scalar parameter of a kernel is 8 bytes wide: a pointer, an int64 or a double.
typedef signed char int8;
typedef short int16;
typedef int int32;
typedef long long int64;
typedef unsigned char uint8;
typedef unsigned short uint16;
typedef unsigned uint32;
typedef unsigned long long uint64;

#ifdef __CUDACC_RTC__
__device__ inline float half_to_float(unsigned short bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}
__device__ inline unsigned short float_to_half(float x) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
#endif

__device__ inline unsigned short float_to_bfloat16(float x) {
#if __CUDA_ARCH__ >= 800
  unsigned short bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
#else
  const unsigned wide = __float_as_uint(x);
  return x != x ? 0x7fff : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
#endif
}

// Marks a parameter that is read where it lies, with no copy for each thread.
#if __CUDA_ARCH__ >= 700
#define IN_PLACE __grid_constant__
#else
#define IN_PLACE
#endif

// Halves are storage: they widen to float when read, and round once when made.
struct Half {
  unsigned short bits;
  Half() = default;
  __device__ explicit Half(float x) : bits(float_to_half(x)) {}
  __device__ operator float() const { return half_to_float(bits); }
};

struct BFloat16 {
  unsigned short bits;
  BFloat16() = default;
  __device__ explicit BFloat16(float x) : bits(float_to_bfloat16(x)) {}
  __device__ operator float() const { return __uint_as_float(unsigned(bits) << 16); }
};

template <class Part>
struct alignas(2 * sizeof(Part)) Complex {
  Part real, imag;
};
typedef Complex<float> complex64;
typedef Complex<double> complex128;

// Items that move in one instruction.
template <class Item, int kCount>
struct alignas(sizeof(Item) * kCount < 16 ? sizeof(Item) * kCount : 16) Pack {
  Item items[kCount];
};

template <int kCount, class Item>
__device__ inline Pack<Item, kCount> adjacent(const Item* at) {
  return *reinterpret_cast<const Pack<Item, kCount>*>(at);
}
template <int kCount, class Item>
__device__ inline void store(Item* at, const Pack<Item, kCount>& pack) {
  *reinterpret_cast<Pack<Item, kCount>*>(at) = pack;
}

// For the kernels that take PACK items at once.
#define EACH_LANE _Pragma("unroll") for (int lane = 0; lane < PACK; ++lane)

__device__ inline int64 thread_number() { return int64(blockIdx.x) * blockDim.x + threadIdx.x; }

// The host reads the first failure of a run. A kernel that reports one goes on, but touches nothing out of bounds.
struct Failure {
  uint64 ticket;  // says which step; 0 while all is well
  int64 value;
};

__device__ inline void report(Failure* failure, int64 ticket, int64 value) {
  if (atomicCAS(&failure->ticket, 0ull, uint64(ticket)) == 0) failure->value = value;
}

// NaN wins.
template <class Number>
__device__ inline Number larger(Number a, Number b) {
  return a > b || a != a ? a : b;
}
template <class Number>
__device__ inline Number smaller(Number a, Number b) {
  return a < b || a != a ? a : b;
}
