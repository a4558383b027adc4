// Products with a sparse matrix. The rows of the dense operands lie anywhere in memory, so they are fetched early.
#include "simd/vector.h"

namespace sporo::simd::SPORO_ISA {
namespace {

constexpr int64_t kLongestSum = 256;  // terms in one chain of additions, so that float32 does not drift
constexpr int64_t kAhead = 8;         // entries

template <class T>
SPORO_INLINE void exchange(T& a, T& b) {
  const T first = a;
  a = b, b = first;
}

template <int kVectors>
SPORO_INLINE void fetch(const float* row) {
  SPORO_UNROLL
  for (int i = 0; i < kVectors * kLanes; i += 16) __builtin_prefetch(row + i);
}

// Some columns of the result. Neighbouring entries of one row are summed in registers.
template <int kVectors, bool kIsPartial = false>
void add_columns_of_rows(const SparseEntries job, const float* values, const float* dense, int64_t first_row,
                         int64_t end_row, float* out, int count = kLanes) {
  const auto read = [&](const float* in) { return kIsPartial ? load_first(in, count) : load(in); };
  for (int64_t entry = job.begin; entry < job.end;) {
    const int64_t row = job.rows[entry];
    if (row < first_row || row >= end_row) {
      ++entry;
      continue;
    }
    Floats sums[kVectors] = {}, other{};  // a lone sum takes turns with the other, so that it need not wait for itself
    for (const int64_t end = min(job.end, entry + kLongestSum); entry < end && job.rows[entry] == row; ++entry) {
      const int64_t later = min(entry + kAhead, job.end - 1);
      if (!kIsPartial) fetch<kVectors>(dense + job.columns[later] * job.width);
      const float* in = dense + job.columns[entry] * job.width;
      SPORO_UNROLL
      for (int i = 0; i < kVectors; ++i) sums[i] += values[entry] * read(in + i * kLanes);
      if (kVectors == 1) exchange(sums[0], other);
    }
    sums[0] += other;
    fetch<kVectors>(out + job.rows[min(entry + kAhead, job.end - 1)] * job.width);
    float* to = out + row * job.width;
    SPORO_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      const Floats total = read(to + i * kLanes) + sums[i];
      kIsPartial ? store_first(to, total, count) : store(to + i * kLanes, total);
    }
  }
}

void add_to_vector(const SparseEntries job, const float* values, const float* dense, int64_t first_row, int64_t end_row,
                   float* out) {
  for (int64_t entry = job.begin; entry < job.end;) {
    const int64_t row = job.rows[entry], end = min(job.end, entry + kLongestSum);
    float sum = 0, other = 0;
    for (; entry < end && job.rows[entry] == row; ++entry) {
      sum += values[entry] * dense[job.columns[entry]];
      exchange(sum, other);
    }
    if (row >= first_row && row < end_row) out[row] += sum + other;
  }
}

void add_sparse_rows(const SparseEntries& job, const float* values, const float* dense, int64_t first_row,
                     int64_t end_row, float* out) {
  if (job.width == 1) return add_to_vector(job, values, dense, first_row, end_row, out);
  for (int64_t column = 0, left; (left = job.width - column) > 0;) {
    const int vectors = left >= 8 * kLanes ? 8 : left >= 4 * kLanes ? 4 : left >= 2 * kLanes ? 2 : 1;
    const auto add = left < kLanes  ? add_columns_of_rows<1, true>
                     : vectors == 8 ? add_columns_of_rows<8>
                     : vectors == 4 ? add_columns_of_rows<4>
                     : vectors == 2 ? add_columns_of_rows<2>
                                    : add_columns_of_rows<1>;
    add(job, values, dense + column, first_row, end_row, out + column, min<int64_t>(left, kLanes));
    column += vectors * kLanes;
  }
}

void sample_products(const SparseEntries& given, const float* left, const float* right, float* out) {
  const SparseEntries job = given;
  const int64_t whole = job.width / kLanes * kLanes;
  for (int64_t entry = job.begin; entry < job.end; ++entry) {
    const float *a = left + job.rows[entry] * job.width, *b = right + job.columns[entry] * job.width;
    const float* later = right + job.columns[min(entry + kAhead, job.end - 1)] * job.width;
    Floats total = load_first(a + whole, job.width - whole) * load_first(b + whole, job.width - whole);
    for (int64_t first = 0; first < whole; first += kLongestSum * kLanes) {
      Floats sum{};
      for (int64_t i = first, end = min(whole, first + kLongestSum * kLanes); i < end; i += kLanes) {
        __builtin_prefetch(later + i);
        sum += load(a + i) * load(b + i);
      }
      total += sum;
    }
    out[entry] = sum_lanes(total);
  }
}

}  // namespace

void add_sparse(Routines& routines) {
  routines.add_sparse_rows = add_sparse_rows;
  routines.sample_products = sample_products;
}

}  // namespace sporo::simd::SPORO_ISA
