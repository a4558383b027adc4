// Products with quantized weights. A lane's word holds four neighbouring weights of one output, as unsigned bytes or,
// in the halves of those, eight. Every form of the integer dot product gives the same sums.
#include "simd/halves.h"

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace sporo::simd::SPORO_ISA {
namespace {

constexpr int kSteps = kQuantizedBlock / 4;
constexpr uint32_t kLowHalves = 0x0f0f0f0f;
using Shorts = Vector<int16_t>;

// The weights of one step, as bytes.
template <int kBits>
SPORO_INLINE Bits bytes_at(const uint32_t* words, int step) {
  if constexpr (kBits == 8) return load(words + step * kQuantizedPanel);
  return load(words + step / 2 * kQuantizedPanel) >> step % 2 * 4 & kLowHalves;
}

// A form holds the weights of one block for a vector of outputs, and gives their sums with any block of inputs.
// This one adds products of bytes in 16 bits, which have room for weights of four bits. Larger ones are cut in two.
template <int kBits>
struct InShorts {
  static constexpr int kVectors = 1, kRows = 2;  // that go together, and so share their loads
  Bits low[kSteps], high[kSteps];

  SPORO_INLINE void read(const uint32_t* words) {
    SPORO_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      const Bits bytes = bytes_at<kBits>(words, step);
      low[step] = kBits == 8 ? bytes & kLowHalves : bytes, high[step] = bytes >> 4 & kLowHalves;
    }
  }

  template <int kRows>
  SPORO_INLINE void sum(const InputBlock* in, Int32s (&totals)[kRows]) const {
    Shorts of_low[kRows] = {}, of_high[kRows] = {};
    SPORO_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      SPORO_UNROLL
      for (int row = 0; row < kRows; ++row) {
        add_byte_pairs(of_low[row], low[step], splat(in[row].words[step]));
        if (kBits == 8) add_byte_pairs(of_high[row], high[step], splat(in[row].words[step]));
      }
    }
    SPORO_UNROLL
    for (int row = 0; row < kRows; ++row) {
      totals[row] = short_pairs(of_low[row], 1) + in[row].excess;
      if (kBits == 8) totals[row] += short_pairs(of_high[row], 16);
    }
  }

#ifdef SPORO_X86_VECTORS
  // As one statement, or the compiler would make all the products first, and spill them.
  static SPORO_INLINE void add_byte_pairs(Shorts& sums, Bits weights, Bits inputs) {
    Shorts pairs;
    asm("vpmaddubsw %3, %2, %1\n vpaddw %1, %0, %0" : "+v"(sums), "=&v"(pairs) : "v"(weights), "v"(inputs));
  }
  static SPORO_INLINE Int32s short_pairs(Shorts shorts, int16_t factor) {
    Int32s sums;
    asm("vpmaddwd %2, %1, %0" : "=v"(sums) : "v"(shorts), "v"(splat(factor)));
    return sums;
  }
#else
  static SPORO_INLINE void add_byte_pairs(Shorts& sums, Bits weights, Bits inputs) {
    const Shorts w = bit_cast<Shorts>(weights), x = bit_cast<Shorts>(inputs);
    sums += (w & 0xff) * (bit_cast<Shorts>(bit_cast<Vector<uint16_t> >(x) << 8) >> 8) + (w >> 8) * (x >> 8);
  }
  static SPORO_INLINE Int32s short_pairs(Shorts shorts, int16_t factor) {
    const Int32s low = bit_cast<Int32s>(bit_cast<Bits>(shorts) << 16) >> 16;
    return (low + (bit_cast<Int32s>(shorts) >> 16)) * int32_t{factor};
  }
#endif
};

#if defined(__AVX512F__) || (defined(__aarch64__) && SPORO_TILE_VECTORS > 2)
#define SPORO_DOTS_OF_BYTES

// With VNNI, or with Arm's dot products. Those take signed weights, so a byte gives up its offset first.
template <int kBits>
struct InWords {
#ifdef __aarch64__
  static constexpr bool kIsCentred = kBits == 8;
#else
  static constexpr bool kIsCentred = false;
#endif
  static constexpr int kVectors = 2, kRows = 1;
  Bits weights[kSteps];

  SPORO_INLINE void read(const uint32_t* words) {
    SPORO_UNROLL
    for (int step = 0; step < kSteps; ++step) weights[step] = bytes_at<kBits>(words, step) ^ 0x80808080 * kIsCentred;
  }

  template <int kRows>
  SPORO_INLINE void sum(const InputBlock* in, Int32s (&totals)[kRows]) const {
    SPORO_UNROLL
    for (int row = 0; row < kRows; ++row) {
      totals[row] = splat(kIsCentred ? 0 : in[row].excess);
      SPORO_UNROLL
      for (int step = 0; step < kSteps; ++step) {
#ifdef __aarch64__
        asm("sdot %0.4s, %1.16b, %2.4b[%c3]"
            : "+w"(totals[row])
            : "w"(weights[step]), "w"(load(in[row].words + step / 4 * 4)), "i"(step % 4));
#else
        asm("vpdpbusd %2, %1, %0" : "+v"(totals[row]) : "v"(weights[step]), "v"(splat(in[row].words[step])));
#endif
      }
    }
  }
};

bool has_dots_of_bytes() {
#if defined(__x86_64__)
  return __builtin_cpu_supports("avx512vnni");
#elif defined(__linux__)
  return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#elif defined(__APPLE__)
  return true;
#else
  return false;
#endif
}
#endif

template <int kRows, class Form, int kVectors>
SPORO_INLINE void add_block(const Form (&weights)[kVectors], const Floats (&factors)[kVectors], const InputBlock* in,
                            float* out) {
  Int32s totals[kVectors][kRows];
  SPORO_UNROLL
  for (int j = 0; j < kVectors; ++j) weights[j].sum(in, totals[j]);
  SPORO_UNROLL
  for (int row = 0; row < kRows; ++row) {
    const Floats scale = splat(in[row].scale);
    SPORO_UNROLL
    for (int j = 0; j < kVectors; ++j) {
      float* sums = out + row * kQuantizedPanel + j * kLanes;
      store(sums, load(sums) + __builtin_convertvector(totals[j][row], Floats) * (factors[j] * scale));
    }
  }
}

// The weights of a block stay in registers while all the rows pass, so they are unpacked once.
template <template <int> class Form, int kBits>
SPORO_INLINE void multiply(const QuantizedProduct& product) {
  constexpr int kVectors = Form<kBits>::kVectors, kRows = Form<kBits>::kRows;
  constexpr int64_t kWords = kQuantizedPanel * kQuantizedBlock * kBits / 32, kLineWords = 16, kAhead = 1024;
  const auto [inputs, words, scales, rows, blocks, out] = product;
  __builtin_memset(out, 0, rows * kQuantizedPanel * sizeof(float));
  for (int64_t block = 0; block < blocks; ++block) {
    SPORO_UNROLL
    for (int64_t at = 0; at < kWords; at += kLineWords) __builtin_prefetch(words + block * kWords + at + kAhead);
    __builtin_prefetch(scales + (block + kAhead / kWords) * kQuantizedPanel);
    for (int64_t column = 0; column < kQuantizedPanel; column += kVectors * kLanes) {
      Form<kBits> weights[kVectors];
      Floats factors[kVectors];
      SPORO_UNROLL
      for (int j = 0; j < kVectors; ++j) {
        weights[j].read(words + block * kWords + column + j * kLanes);
        factors[j] = load_as<DType::bfloat16>(scales + block * kQuantizedPanel + column + j * kLanes);
      }
      int64_t row = 0;
      for (; row + kRows <= rows; row += kRows) {
        add_block<kRows>(weights, factors, inputs + block * rows + row, out + row * kQuantizedPanel + column);
      }
      for (; row < rows; ++row) {
        add_block<1>(weights, factors, inputs + block * rows + row, out + row * kQuantizedPanel + column);
      }
    }
  }
}

template <int kBits>
void multiply_in_shorts(const QuantizedProduct& product) {
  multiply<InShorts, kBits>(product);
}

#ifdef SPORO_DOTS_OF_BYTES
template <int kBits>
#if defined(__aarch64__) && !defined(__ARM_FEATURE_DOTPROD) && defined(__clang__)
__attribute__((target("dotprod")))
#elif defined(__aarch64__) && !defined(__ARM_FEATURE_DOTPROD)
__attribute__((target("arch=armv8.2-a+dotprod")))
#endif
void multiply_in_words(const QuantizedProduct& product) {
  multiply<InWords, kBits>(product);
}
#endif

// A block with an infinity or a NaN gets a scale of NaN.
template <int kBits>
void quantize(const float* in, int64_t count, InputBlock* out, int64_t stride) {
  float padded[kQuantizedBlock] = {};
  for (int64_t first = 0; first < count; first += kQuantizedBlock, out += stride) {
    const float* x = in + first;
    if (count - first < kQuantizedBlock) x = static_cast<float*>(__builtin_memcpy(padded, x, (count - first) * 4));
    Magnitude peak = 0;
    for (int i = 0; i < kQuantizedBlock; ++i) {
      const Magnitude size = bit_cast<Magnitude>(x[i]) & INT32_MAX;
      peak = size > peak ? size : peak;
    }
    const float largest = peak >= kInfinite ? __builtin_nanf("") : bit_cast<float>(peak), divisor = peak ? largest : 1;
    Bits totals{};
    uint32_t integers[kQuantizedBlock];
    SPORO_UNROLL
    for (int i = 0; i < kQuantizedBlock; i += kLanes) {
      const Bits rounded = bits_of(load(x + i) / divisor * 127 + kRounder<float>) - bits_of(splat(kRounder<float>));
      store(integers + i, rounded), totals += rounded;
    }
    for (int i = 0; i < kQuantizedBlock; ++i) reinterpret_cast<uint8_t*>(out->words)[i] = integers[i];
    out->scale = largest / 127, out->excess = -(sum_lanes(totals) << (kBits - 1));
  }
}

}  // namespace

void add_quantized(Routines& routines) {
  routines.int8_weights = {quantize<8>, multiply_in_shorts<8>};
  routines.int4_weights = {quantize<4>, multiply_in_shorts<4>};
#ifdef SPORO_DOTS_OF_BYTES
  if (!has_dots_of_bytes()) return;
  routines.int8_weights.multiply = multiply_in_words<8>, routines.int4_weights.multiply = multiply_in_words<4>;
#endif
}

}  // namespace sporo::simd::SPORO_ISA
