// Moving items: strided copies, and matrices into the order that products read.
#include "simd/math.h"

namespace sporo::simd::SPORO_ISA {
namespace {

constexpr int kSide = kLanes >= 8 ? 8 : 4;
using Row = Vector<float, kSide>;
using Quad = Vector<float, 4>;

SPORO_INLINE Quad load_quad(const float* in) {
  Quad quad;
  __builtin_memcpy(&quad, in, sizeof quad);
  return quad;
}

// Transposes kSide rows of four items. With eight lanes, the two halves are two such blocks side by side.
SPORO_INLINE void transpose_block(const float* in, int64_t in_stride, float* out, int64_t out_stride) {
#if SPORO_VECTOR_BYTES >= 32
#define SPORO_ROW(i) \
  __builtin_shufflevector(load_quad(in + i * in_stride), load_quad(in + (i + 4) * in_stride), 0, 1, 2, 3, 4, 5, 6, 7)
#define SPORO_PICK(x, y, a, b, c, d) __builtin_shufflevector(x, y, a, b, c, d, a + 4, b + 4, c + 4, d + 4)
#else
#define SPORO_ROW(i) load_quad(in + i * in_stride)
#define SPORO_PICK __builtin_shufflevector
#endif
  const Row a = SPORO_ROW(0), b = SPORO_ROW(1), c = SPORO_ROW(2), d = SPORO_ROW(3);
  const Row ab_low = SPORO_PICK(a, b, 0, kSide, 1, kSide + 1), ab_high = SPORO_PICK(a, b, 2, kSide + 2, 3, kSide + 3);
  const Row cd_low = SPORO_PICK(c, d, 0, kSide, 1, kSide + 1), cd_high = SPORO_PICK(c, d, 2, kSide + 2, 3, kSide + 3);
  store(out, SPORO_PICK(ab_low, cd_low, 0, 1, kSide, kSide + 1));
  store(out + out_stride, SPORO_PICK(ab_low, cd_low, 2, 3, kSide + 2, kSide + 3));
  store(out + 2 * out_stride, SPORO_PICK(ab_high, cd_high, 0, 1, kSide, kSide + 1));
  store(out + 3 * out_stride, SPORO_PICK(ab_high, cd_high, 2, 3, kSide + 2, kSide + 3));
}

void transpose(const float* in, int64_t in_stride, float* out, int64_t out_stride, int64_t rows, int64_t columns) {
  if (rows < kSide) {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) __builtin_memcpy(out + j * out_stride + i, in + i * in_stride + j, 4);
    }
  } else if (columns < 4) {
    for (int64_t j = 0; j < columns; ++j) {
      for (int64_t i = 0; i < rows; ++i) __builtin_memcpy(out + j * out_stride + i, in + i * in_stride + j, 4);
    }
  } else {
    // The last block of either axis steps back to overlap its neighbour, so there are no ragged edges.
    for (int64_t next_row = 0; next_row < rows; next_row += kSide) {
      const int64_t i = min(next_row, rows - kSide);
      for (int64_t next_column = 0; next_column < columns; next_column += 4) {
        const int64_t j = min(next_column, columns - 4);
        transpose_block(in + i * in_stride + j, in_stride, out + j * out_stride + i, out_stride);
      }
    }
  }
}

using Bytes = Vector<uint8_t, 16>;
using Shorts = Vector<uint16_t, 8>;

SPORO_INLINE void interleave(Bytes a, Bytes b, Bytes* out) {
  out[0] = __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
  out[1] = __builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
}
SPORO_INLINE void interleave(Shorts a, Shorts b, Shorts* out) {
  out[0] = __builtin_shufflevector(a, b, 0, 8, 1, 9, 2, 10, 3, 11);
  out[1] = __builtin_shufflevector(a, b, 4, 12, 5, 13, 6, 14, 7, 15);
}

// Each round interleaves the first half of the rows with the second, which rotates the bits of an item's position.
template <class T, int kCount = 16 / sizeof(T)>
SPORO_INLINE void transpose_square(const T* in, int64_t in_stride, T* out, int64_t out_stride) {
  Vector<T, kCount> rows[kCount], next[kCount];
  SPORO_UNROLL
  for (int i = 0; i < kCount; ++i) __builtin_memcpy(rows + i, in + i * in_stride, 16);
  SPORO_UNROLL
  for (int round = 1; round < kCount; round *= 2) {
    SPORO_UNROLL
    for (int i = 0; i < kCount / 2; ++i) interleave(rows[i], rows[i + kCount / 2], next + 2 * i);
    SPORO_UNROLL
    for (int i = 0; i < kCount; ++i) rows[i] = next[i];
  }
  SPORO_UNROLL
  for (int i = 0; i < kCount; ++i) store(out + i * out_stride, rows[i]);
}

template <int... kAll>
struct Sequence {};
template <int kCount, int... kLater>
struct Positions : Positions<kCount - 1, kCount - 1, kLater...> {};
template <int... kAll>
struct Positions<0, kAll...> : Sequence<kAll...> {};

template <class V, int... kAll>
SPORO_INLINE V reversed(V vector, Sequence<kAll...>) {
  return __builtin_shufflevector(vector, vector, (sizeof...(kAll) - 1 - kAll)...);
}

// Calls visit(start) for pieces that cover at least one piece's length. The last steps back to overlap its neighbour.
template <int kPiece, class Visit>
SPORO_INLINE void in_pieces(int64_t length, const Visit& visit) {
  for (int64_t start = 0; start + kPiece < length; start += kPiece) visit(start);
  visit(length - kPiece);
}

// For rows that are written densely from items `kStride` apart, in the widest pieces that fit. False if none does.
template <class T, int kStride, int kPiece = SPORO_VECTOR_BYTES / sizeof(T)>
bool move_in_pieces(const Move job) {
  if constexpr (kPiece < 2) {
    return false;
  } else {
    if (job.length < kPiece) return move_in_pieces<T, kStride, kPiece / 2>(job);
    for (int64_t row = 0; row < job.rows; ++row) {
      const T* in = static_cast<const T*>(job.in) + row * job.in_row_stride;
      T* out = static_cast<T*>(job.out) + row * job.out_row_stride;
      const T first = *in;
      in_pieces<kPiece>(job.length, [&](int64_t start) {
        Vector<T, kPiece> piece = Vector<T, kPiece>{} + first;
        if (kStride) __builtin_memcpy(&piece, kStride == 1 ? in + start : in - start - (kPiece - 1), sizeof piece);
        if constexpr (kStride == -1) piece = reversed(piece, Positions<kPiece>{});
        store(out + start, piece);
      });
    }
    return true;
  }
}

#ifdef SPORO_X86_VECTORS
SPORO_INLINE Bytes shuffled(Bytes units, Bytes places) {
  asm("vpshufb %2, %1, %0" : "=v"(units) : "v"(units), "v"(places));
  return units;
}
SPORO_INLINE Bits shuffled(Bits units, Bits places) {
  asm("vpermd %1, %2, %0" : "=v"(units) : "v"(units), "v"(places));
  return units;
}

// Rows of a few items that lie close, and are written densely: one shuffle moves all that a vector holds. It touches
// nothing beyond the job's first and last items, so it leaves some rows at the end. Returns how many it has moved.
template <class T, class Unit, int kUnits>
int64_t shuffle_rows(const T* in, int64_t rows, int64_t length, int64_t row_stride, int64_t stride, T* out) {
  constexpr int kParts = sizeof(T) / sizeof(Unit), kItems = kUnits / kParts;
  if (2 * length > kItems || rows < 2 * kItems || row_stride == 0) return 0;
  const int64_t reach = (length - 1) * stride;
  if (__builtin_llabs(row_stride) + __builtin_llabs(reach) >= kItems) return 0;
  const int items = length, gap = __builtin_llabs(row_stride), spare = kItems - 1 - __builtin_llabs(reach);
  const int together = min(kItems / items, spare / gap + 1);
  const int64_t start = min<int64_t>(reach, 0) - (row_stride < 0 ? spare : 0);  // of a vector, from its first row
  Unit table[kUnits] = {};
  for (int at = 0, row = 0, i = 0; at < kItems && row < together; ++at) {
    for (int part = 0; part < kParts; ++part)
      table[at * kParts + part] = (row * row_stride + i * stride - start) * kParts + part;
    if (++i == items) i = 0, ++row;
  }
  Vector<Unit, kUnits> places, units;
  __builtin_memcpy(&places, table, sizeof places);
  const int64_t last = min(rows - 1 - (spare + gap - 1) / gap, rows - (kItems + items - 1) / items);
  int64_t row = 0;
  for (; row <= last; row += together) {
    __builtin_memcpy(&units, in + row * row_stride + start, sizeof units);
    store(out + row * length, shuffled(units, places));
  }
  return row;
}

template <class T, class... Arguments>
SPORO_INLINE int64_t move_short_rows(const T* in, Arguments... others) {
  if constexpr (sizeof(T) < 4) {
    return shuffle_rows<T, uint8_t, 16>(in, others...);
  } else {
    return shuffle_rows<T, uint32_t, kLanes>(in, others...);
  }
}
#else
template <class... Arguments>
SPORO_INLINE int64_t move_short_rows(Arguments...) {
  return 0;
}
#endif

template <class T>
void move_items(Move job) {
  const T* in = static_cast<const T*>(job.in);
  T* out = static_cast<T*>(job.out);
  if constexpr (sizeof(T) < 4) {
    constexpr int kCount = 16 / sizeof(T);
    if (job.transposes && job.length == 2 && job.out_row_stride == 2) {  // the compiler interleaves whole vectors
      for (int64_t row = 0; row < job.rows; ++row) out[2 * row] = in[row], out[2 * row + 1] = in[job.in_stride + row];
      return;
    }
    if (job.transposes && job.rows >= kCount && job.length >= kCount) {
      return in_pieces<kCount>(job.length, [&](int64_t i) {
        in_pieces<kCount>(job.rows, [&](int64_t row) {
          transpose_square(in + i * job.in_stride + row, job.in_stride, out + row * job.out_row_stride + i,
                           job.out_row_stride);
        });
      });
    }
  }
  if (job.out_row_stride == job.length && job.out_stride == 1) {
    const int64_t done = move_short_rows(in, job.rows, job.length, job.in_row_stride, job.in_stride, out);
    job.rows -= done;
    if (!job.rows) return;
    job.in = in += done * job.in_row_stride, job.out = out += done * job.length;
  }
  if constexpr (sizeof(T) <= 8) {
    if (job.out_stride == 1 && job.in_stride == 1 && move_in_pieces<T, 1>(job)) return;
    if (job.out_stride == 1 && job.in_stride == 0 && move_in_pieces<T, 0>(job)) return;
    if (job.out_stride == 1 && job.in_stride == -1 && move_in_pieces<T, -1>(job)) return;
  }
  for (int64_t row = 0; row < job.rows; ++row) {
    const T* from = in + row * job.in_row_stride;
    T* to = out + row * job.out_row_stride;
    if (job.out_stride == 1 && job.in_stride == 2) {  // with a known stride, the compiler uses vectors
      for (int64_t i = 0; i < job.length; ++i) to[i] = from[2 * i];
    } else {
      int64_t i = job.out_stride == 1 ? move_short_rows(from, job.length, 1, job.in_stride, 1, to) : 0;
      _Pragma("GCC unroll 4") for (; i < job.length; ++i) to[i * job.out_stride] = from[i * job.in_stride];
    }
  }
}

void move(const Move& job) {
  struct Bytes16 {
    uint64_t halves[2];
  };
  constexpr int64_t kLongRow = 2048;  // bytes, from which the C library is as quick
  if (job.in_stride == 1 && job.out_stride == 1 && job.length * job.item_size >= kLongRow) {
    for (int64_t row = 0; row < job.rows; ++row) {
      __builtin_memmove(static_cast<char*>(job.out) + row * job.out_row_stride * job.item_size,
                        static_cast<const char*>(job.in) + row * job.in_row_stride * job.item_size,
                        job.length * job.item_size);
    }
  } else if (job.transposes && job.item_size == sizeof(float) && (job.rows >= 4 || job.length < 2 * kLanes)) {
    transpose(static_cast<const float*>(job.in), job.in_stride, static_cast<float*>(job.out), job.out_row_stride,
              job.length, job.rows);
  } else {
    (job.item_size == 1   ? move_items<uint8_t>
     : job.item_size == 2 ? move_items<uint16_t>
     : job.item_size == 4 ? move_items<uint32_t>
     : job.item_size == 8 ? move_items<uint64_t>
                          : move_items<Bytes16>)(job);
  }
}

void pack(Matrix in, int64_t rows, int64_t columns, float* out, int64_t out_stride) {
  const int tail = columns % kLanes;
  const int64_t whole = columns - tail;
  if (in.column_stride == 1 || columns == 1) {
    for (int64_t i = 0; i < rows; ++i, out += out_stride) {
      const float* row = in.data + i * in.row_stride;
      for (int64_t j = 0; j < whole; j += kLanes) store(out + j, load(row + j));
      if (tail) store(out + whole, load_first(row + whole, tail));
    }
    return;
  }
  for (int64_t i = 0; tail && i < rows; ++i) store(out + i * out_stride + whole, Floats{});
  if (in.row_stride == 1) return transpose(in.data, in.column_stride, out, out_stride, columns, rows);
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) out[i * out_stride + j] = in.data[i * in.row_stride + j * in.column_stride];
  }
}

template <int kWidth>
void gather_as(const Gather job) {
  constexpr int64_t kAhead = 4;  // rows: the hardware does not prefetch across large strides
  const auto row_at = [&](int64_t i) { return job.in + (job.row_offsets ? job.row_offsets[i] : i * job.row_stride); };
  for (int64_t i = 0; i < job.rows; ++i) {
    const float *row = row_at(i), *later = row_at(min(i + kAhead, job.rows - 1));
    float* out = job.out + i * job.width;
    int64_t j = 0;
    for (; j + kWidth <= job.columns; j += kWidth, out += job.panel_stride) {
      SPORO_UNROLL
      for (int k = 0; k < kWidth; k += kLanes) {
        if (k % kGranule == 0) __builtin_prefetch(later + j + k);
        store(out + k, load(row + j + k));
      }
    }
    for (; j < job.columns; j += kLanes, out += kLanes) {
      store(out, j + kLanes <= job.columns ? load(row + j) : load_first(row + j, job.columns - j));
    }
  }
}

// The width is a granule or a full panel, unless there is only one panel.
void gather(const Gather& job) { job.width == kGranule ? gather_as<kGranule>(job) : gather_as<kPanelWidth>(job); }

}  // namespace

void add_packing(Routines& routines) {
  routines.transpose = transpose;
  routines.move = move;
  routines.pack = pack;
  routines.gather = gather;
}

}  // namespace sporo::simd::SPORO_ISA
