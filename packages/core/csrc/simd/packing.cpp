// Moving matrices into the order that products read.
#include "simd/vector.h"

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
  routines.pack = pack;
  routines.gather = gather;
}

}  // namespace sporo::simd::SPORO_ISA
