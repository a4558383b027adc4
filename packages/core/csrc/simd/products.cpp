// The micro-kernel behind matmul and every pass of a convolution. `V` is Floats, or Bits for integers, which wrap.
// `Term` says how one word of A and a vector of B join the sums.
#include "simd/epilogue.h"
#include "simd/math.h"
#include "simd/prefetch.h"

namespace sporo::simd::SPORO_ISA {
namespace {

// Where each row of a tile starts. In a tile with one row too many, the last one is simply done twice.
template <int kRows>
SPORO_INLINE void locate_rows(const int64_t* table, int64_t stride, int64_t first, int64_t last, int64_t* offsets) {
  if (table) {
    SPORO_UNROLL
    for (int i = 0; i < kRows; ++i) offsets[i] = table[i < kRows - 1 ? first + i : last];
  } else {
    SPORO_UNROLL
    for (int i = 0; i < kRows; ++i) offsets[i] = (i < kRows - 1 ? first + i : last) * stride;
  }
}

template <class V>
constexpr bool kIsInteger = false;
template <>
constexpr bool kIsInteger<Bits> = true;

struct Plain {
  template <class V>
  static SPORO_INLINE void add(V& sum, V b, V a) {
    sum += b * a;
  }
};

#ifdef __AVX512F__
// Each word holds two bfloat16 that are neighbours along the summed axis.
struct Pairs {
  static SPORO_INLINE void add(Floats& sum, Floats b, Floats a) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(b), "v"(a));
  }
};

// The same without that instruction, which takes every subnormal number for zero.
struct WidenedPairs {
  static SPORO_INLINE void add(Floats& sum, Floats b, Floats a) {
    sum += bit_cast<Floats>(bit_cast<Bits>(b) & 0xffff0000) * bit_cast<Floats>(bit_cast<Bits>(a) & 0xffff0000);
    sum += bit_cast<Floats>(bit_cast<Bits>(b) << 16) * bit_cast<Floats>(bit_cast<Bits>(a) << 16);
  }
};

int least_exponent(const uint16_t* halves, int64_t stride, int64_t rows, int64_t columns) {
  if (stride == columns) columns *= rows, rows = 1;
  uint16_t least = 0x7ffe;  // one less than the magnitude, so that a zero wraps to the largest
  for (int64_t row = 0; row < rows; ++row, halves += stride) {
    for (int64_t i = 0; i < columns; ++i) least = min<uint16_t>(least, (halves[i] & 0x7fff) - 1);
  }
  return (least + 1) >> 7;
}
#endif

template <bool kWhole, class V, int kRows, int kVectors>
SPORO_INLINE void finish(const Product& product, V (&sums)[kRows][kVectors], const int64_t* c, int64_t column,
                         int lanes) {
  if (product.accumulate) {
    SPORO_FOR_TILE(i, j) sums[i][j] += bit_cast<V>(load_column<kVectors, kWhole>(product.c + c[i] + column, j, lanes));
  }
  if constexpr (kIsInteger<V>) {
    Floats words[kRows][kVectors];
    SPORO_FOR_TILE(i, j) words[i][j] = bit_cast<Floats>(sums[i][j]);
    finish_tile<kWhole>({}, words, product.c, c, column, lanes);
  } else {
    finish_tile<kWhole>(product.epilogue, sums, product.c, c, column, lanes);
  }
}

// Computes one tile in registers.
template <class V, class Term, int kRows, int kVectors>
void tile(const Product& product, int64_t row, int64_t last_row, int64_t column) {
  int64_t a_rows[kRows], c[kRows];
  const float* a[kRows];
  locate_rows<kRows>(product.c_rows, product.c_row_stride, row, last_row, c);
  locate_rows<kRows>(product.a_rows, product.a_row_stride, row, last_row, a_rows);
  SPORO_UNROLL
  for (int i = 0; i < kRows; ++i) {
    __builtin_prefetch(product.c + c[i] + column + kVectors * kLanes - 1, 1);
    a[i] = product.a + a_rows[i];
  }
  if (product.epilogue.residual) {
    SPORO_UNROLL
    for (int i = 0; i < kRows; ++i)
      __builtin_prefetch(product.epilogue.residual + c[i] + column + kVectors * kLanes - 1);
  }

  V sums[kRows][kVectors];
  SPORO_FOR_TILE(i, j) sums[i][j] = V{};
  const float* panel = product.b + static_cast<uint64_t>(column) / kPanelWidth * product.b_panel_stride;
  const int64_t a_step = product.a_step, b_step = product.b_row_stride;
  for (const Segment *segment = product.segments, *end = segment + product.segment_count; segment != end; ++segment) {
    const float* b = panel + segment->b_row * b_step;
    int64_t offset = segment->a_offset, left = product.length;
    do {
      asm("" : "+r"(offset));  // one index for all rows; the compiler would rather advance a pointer for each
      V b_row[kVectors];
      SPORO_UNROLL
      for (int j = 0; j < kVectors; ++j) b_row[j] = bit_cast<V>(load(b + j * kLanes));
      SPORO_FOR_TILE(i, j) Term::add(sums[i][j], b_row[j], splat(bit_cast<ItemOf<V>>(a[i][offset])));
      offset += a_step, b += b_step;
    } while (--left);
  }

  const int64_t lanes = product.columns - column - (kVectors - 1) * kLanes;
  if (lanes >= kLanes) return finish<true>(product, sums, c, column, kLanes);
  finish<false>(product, sums, c, column, lanes);
}

using Tile = void (*)(const Product&, int64_t, int64_t, int64_t);

// At most one row is wasted.
template <class V, class Term, int kVectors = SPORO_TILE_VECTORS>
SPORO_INLINE Tile choose_tile(int64_t rows, int64_t columns) {
  if constexpr (kVectors > 1) {
    if (columns <= (kVectors - 1) * kLanes) return choose_tile<V, Term, kVectors - 1>(rows, columns);
  } else if (rows > 6) {
    return rows > 8 ? tile<V, Term, 10, 1> : tile<V, Term, 8, 1>;
  }
  if constexpr (kVectors == SPORO_TILE_VECTORS) {
    if (rows == 5) return tile<V, Term, 5, kVectors>;
  }
  if (rows > 4) return tile<V, Term, 6, kVectors>;
  return rows > 2 ? tile<V, Term, 4, kVectors> : tile<V, Term, 2, kVectors>;
}

// A strip of A stays in the first-level cache while the panels of B stream past it.
template <class V, class Term = Plain>
void multiply(const Product& product) {
  const int64_t tiles = (product.rows / 6 + 1) * ((product.columns - 1) / kPanelWidth + 1);
  Prefetcher first(product.upcoming[0], tiles), second(product.upcoming[1], tiles);
  for (int64_t row = 0, rows; row < product.rows; row += rows) {
    const int64_t left = product.rows - row;
    // A tile that is one vector wide needs more rows to hide the latency of a multiply-add.
    rows = product.columns > kLanes ? next_height(left) : left <= 10 ? left : 8;
    for (int64_t column = 0; column < product.columns; column += kPanelWidth) {
      first.advance(), second.advance();
      choose_tile<V, Term>(rows, product.columns - column)(product, row, row + rows - 1, column);
    }
  }
}

template <class V, class Total>
void dot_rows(const float* matrix, int64_t row_stride, int64_t rows, const float* vector, int64_t length, float* out) {
  constexpr int kRows = 4;
  constexpr int64_t kStretch = 128 * kLanes;  // keeps each chain of additions short
  for (int64_t row = 0; row < rows; row += kRows) {
    const float* in[kRows];
    Total totals[kRows] = {};
    for (int i = 0; i < kRows; ++i) in[i] = matrix + min(row + i, rows - 1) * row_stride;
    for (int64_t k = 0; k < length;) {
      const int64_t end = min(length, k + kStretch);
      V sums[kRows] = {};
      for (; k + kLanes <= end; k += kLanes) {
        SPORO_UNROLL
        for (int i = 0; i < kRows; ++i) sums[i] += bit_cast<V>(load(in[i] + k)) * bit_cast<V>(load(vector + k));
      }
      SPORO_UNROLL
      for (int i = 0; i < kRows; ++i) {
        if (k < end)
          sums[i] += bit_cast<V>(load_first(in[i] + k, end - k)) * bit_cast<V>(load_first(vector + k, end - k));
        totals[i] += sum_lanes(sums[i]);
      }
      k = end;
    }
    for (int i = 0; i < min<int64_t>(kRows, rows - row); ++i) store(out + row + i, static_cast<ItemOf<V>>(totals[i]));
  }
}

}  // namespace

void add_products(Routines& routines) {
  routines.multiply = multiply<Floats>, routines.multiply_integers = multiply<Bits>;
  routines.dot_rows = dot_rows<Floats, double>, routines.dot_integer_rows = dot_rows<Bits, uint32_t>;
#ifdef __AVX512F__
  if (!__builtin_cpu_supports("avx512bf16")) return;
  routines.multiply_pairs = multiply<Floats, Pairs>, routines.multiply_tiny_pairs = multiply<Floats, WidenedPairs>;
  routines.least_exponent = least_exponent;
#endif
}

}  // namespace sporo::simd::SPORO_ISA
