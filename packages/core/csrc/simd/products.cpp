// The micro-kernel behind matmul and every pass of a convolution. A `Term` says how one word of A and a vector of B
// join the sums.
#include "simd/epilogue.h"
#include "simd/math.h"
#include "simd/prefetch.h"

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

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

// Of floats, or of integers that wrap.
template <class V>
struct Plain {
  using Sums = V;
  static SPORO_INLINE void add(V& sum, V b, V a) { sum += b * a; }
};

#if defined(__AVX512F__) || (defined(__aarch64__) && defined(__linux__))
#define SPORO_PAIRS

// Each word holds two bfloat16.
struct Pairs {
  using Sums = Floats;
#ifdef __aarch64__
  static bool is_supported() { return getauxval(AT_HWCAP2) & HWCAP2_BF16; }
  static SPORO_INLINE void add(Floats& sum, Floats b, Floats a) {
    asm(".arch armv8.2-a+bf16\n bfdot %0.4s, %1.8h, %2.8h" : "+w"(sum) : "w"(b), "w"(a));
  }
#else
  static bool is_supported() { return __builtin_cpu_supports("avx512bf16"); }
  static SPORO_INLINE void add(Floats& sum, Floats b, Floats a) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(b), "v"(a));
  }
#endif
};
#endif

#ifdef SPORO_X86_VECTORS
// Each word holds two integers of 16 bits. AVX-512 gains only with VNNI, since no third unit is left for the additions.
struct Shorts {
  using Sums = Int32s;
#ifdef __AVX512F__
  static bool is_supported() { return __builtin_cpu_supports("avx512vnni"); }
  static SPORO_INLINE void add(Int32s& sum, Int32s b, Int32s a) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(b), "v"(a));
  }
#else
  static bool is_supported() { return true; }
  // As one statement, or the compiler would make all the products first, and spill them.
  static SPORO_INLINE void add(Int32s& sum, Int32s b, Int32s a) {
    Int32s products;
    asm("vpmaddwd %3, %2, %1\n vpaddd %1, %0, %0" : "+v"(sum), "=&v"(products) : "v"(b), "v"(a));
  }
#endif
};
#endif

template <bool kWhole, int kRows, int kVectors>
SPORO_INLINE void store_sums(const Product& product, Floats (&sums)[kRows][kVectors], const int64_t* c, int64_t,
                             int64_t, int64_t column, int lanes) {
  const float* earlier = static_cast<const float*>(product.c) + column;
  if (product.accumulate) SPORO_FOR_TILE(i, j) sums[i][j] += load_column<kVectors, kWhole>(earlier + c[i], j, lanes);
  finish_tile<kWhole>(product.epilogue, sums, product.c, c, column, lanes);
}

template <bool kWhole, int kRows, int kVectors>
SPORO_INLINE void store_sums(const Product& product, Bits (&sums)[kRows][kVectors], const int64_t* c, int64_t, int64_t,
                             int64_t column, int lanes) {
  const float* earlier = static_cast<const float*>(product.c) + column;
  if (product.accumulate) {
    SPORO_FOR_TILE(i, j) sums[i][j] += bit_cast<Bits>(load_column<kVectors, kWhole>(earlier + c[i], j, lanes));
  }
  Floats words[kRows][kVectors];
  SPORO_FOR_TILE(i, j) words[i][j] = bit_cast<Floats>(sums[i][j]);
  finish_tile_as<DType::float32, kWhole>({}, words, product.c, c, column, lanes);
}

// Sums that count steps. They take no epilogue, since they must be checked first.
template <bool kWhole, int kRows, int kVectors>
SPORO_INLINE void store_sums(const Product& product, Int32s (&sums)[kRows][kVectors], const int64_t* c, int64_t row,
                             int64_t last_row, int64_t column, int lanes) {
  const float* earlier = static_cast<const float*>(product.c) + column;
  Floats floats[kRows][kVectors];
  SPORO_FOR_TILE(i, j) {
    const float row_step = product.row_steps[i < kRows - 1 ? row + i : last_row];
    floats[i][j] =
        __builtin_convertvector(sums[i][j], Floats) * load(product.column_steps + column + j * kLanes) * row_step;
  }
  if (product.accumulate) SPORO_FOR_TILE(i, j) floats[i][j] += load_column<kVectors, kWhole>(earlier + c[i], j, lanes);
  finish_tile_as<DType::float32, kWhole>({}, floats, product.c, c, column, lanes);
}

// Computes one tile in registers.
template <class Term, int kRows, int kVectors>
void tile(const Product& product, int64_t row, int64_t last_row, int64_t column) {
  using V = typename Term::Sums;
  int64_t a_rows[kRows], c[kRows];
  const float* a[kRows];
  locate_rows<kRows>(product.c_rows, product.c_row_stride, row, last_row, c);
  locate_rows<kRows>(product.a_rows, product.a_row_stride, row, last_row, a_rows);
  const int64_t item_size = product.epilogue.type == DType::float32 ? 4 : 2;
  const auto end_of_row = [&](const void* array, int i) {
    return static_cast<const char*>(array) + (c[i] + column + kVectors * kLanes - 1) * item_size;
  };
  SPORO_UNROLL
  for (int i = 0; i < kRows; ++i) {
    __builtin_prefetch(end_of_row(product.c, i), 1);
    a[i] = product.a + a_rows[i];
  }
  if (product.epilogue.residual) {
    SPORO_UNROLL
    for (int i = 0; i < kRows; ++i) __builtin_prefetch(end_of_row(product.epilogue.residual, i));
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
  if (lanes >= kLanes) return store_sums<true>(product, sums, c, row, last_row, column, kLanes);
  store_sums<false>(product, sums, c, row, last_row, column, lanes);
}

using Tile = void (*)(const Product&, int64_t, int64_t, int64_t);

// At most one row is wasted.
template <class Term, int kVectors = SPORO_TILE_VECTORS>
SPORO_INLINE Tile choose_tile(int64_t rows, int64_t columns) {
  if constexpr (kVectors > 1) {
    if (columns <= (kVectors - 1) * kLanes) return choose_tile<Term, kVectors - 1>(rows, columns);
  } else if (rows > 6) {
    return rows > 8 ? tile<Term, 10, 1> : tile<Term, 8, 1>;
  }
  if constexpr (kVectors == SPORO_TILE_VECTORS) {
    if (rows == 5) return tile<Term, 5, kVectors>;
  }
  if (rows > 4) return tile<Term, 6, kVectors>;
  return rows > 2 ? tile<Term, 4, kVectors> : tile<Term, 2, kVectors>;
}

// A strip of A stays in the first-level cache while the panels of B stream past it.
template <class Term>
void multiply(const Product& product) {
  const int64_t tiles = (product.rows / 6 + 1) * ((product.columns - 1) / kPanelWidth + 1);
  Prefetcher first(product.upcoming[0], tiles), second(product.upcoming[1], tiles);
  for (int64_t row = 0, rows; row < product.rows; row += rows) {
    const int64_t left = product.rows - row;
    // A tile that is one vector wide needs more rows to hide the latency of a multiply-add.
    rows = product.columns > kLanes ? next_height(left) : left <= 10 ? left : 8;
    for (int64_t column = 0; column < product.columns; column += kPanelWidth) {
      first.advance(), second.advance();
      choose_tile<Term>(rows, product.columns - column)(product, row, row + rows - 1, column);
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
  routines.floats.multiply = routines.multiply = multiply<Plain<Floats>>;
  routines.multiply_integers = multiply<Plain<Bits>>;
  routines.dot_rows = dot_rows<Floats, double>, routines.dot_integer_rows = dot_rows<Bits, uint32_t>;
#ifdef SPORO_PAIRS
  if (Pairs::is_supported()) routines.pairs.multiply = multiply<Pairs>;
#endif
#ifdef SPORO_X86_VECTORS
  if (Shorts::is_supported()) routines.shorts.multiply = multiply<Shorts>;
#endif
}

}  // namespace sporo::simd::SPORO_ISA
