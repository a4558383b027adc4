// Softmax along an axis that is not the last, weighted sums of rows, and the steps of CTC.
#include "simd/math.h"

namespace sporo::simd::SPORO_ISA {
namespace {

constexpr int64_t kStretch = 32;  // so many terms are added in float32, and those sums in double

// Calls each(column, read, write) for every vector of a row. read(row) loads it, and write(row, vector) stores it.
template <class Each>
SPORO_INLINE void for_each_vector(int64_t width, const Each& each) {
  int64_t j = 0;
  for (; j + kLanes <= width; j += kLanes) {
    each(j, [=](const float* row) { return load(row + j); }, [=](float* row, Floats x) { store(row + j, x); });
  }
  if (j == width) return;
  each(
      j, [=](const float* row) { return load_first(row + j, width - j); },
      [=](float* row, Floats x) { store_first(row + j, x, width - j); });
}

// Sets `sums` to each column's sum of term(offset of the row, column, read, write).
template <class Term>
SPORO_INLINE void sum_columns(const SoftmaxColumns& job, float* sums, const Term& term) {
  alignas(64) double totals[kMaxSoftmaxColumns];
  const bool is_long = job.rows > kStretch;
  for (int64_t first = 0; first < job.rows; first += kStretch) {
    for (int64_t j = 0; j < job.width; j += kLanes) store(sums + j, Floats{});
    for (int64_t row = first; row < min(job.rows, first + kStretch); ++row) {
      for_each_vector(job.width, [&](int64_t j, const auto& read, const auto& write) {
        store(sums + j, load(sums + j) + term(row * job.stride, j, read, write));
      });
    }
    for (int64_t j = 0; is_long && j < job.width; ++j) sums[j] = totals[j] = (first ? totals[j] : 0) + sums[j];
  }
}

__attribute__((flatten)) void softmax(const SoftmaxColumns& given) {
  const SoftmaxColumns job = given;  // a copy that the stores cannot alias
  alignas(64) float largest[kMaxSoftmaxColumns], sums[kMaxSoftmaxColumns];
  for (int64_t j = 0; j < job.width; j += kLanes) store(largest + j, splat(-kInfinity));
  for (int64_t row = 0; row < job.rows; ++row) {
    for_each_vector(job.width, [&](int64_t j, const auto& read, const auto&) {
      const Floats x = read(job.x + row * job.stride), so_far = load(largest + j);
      store(largest + j, x > so_far ? x : so_far);  // a NaN is lost here, but it reaches the sum
    });
  }
  sum_columns(job, sums, [&](int64_t at, int64_t j, const auto& read, const auto& write) {
    const Floats weights = exp(read(job.x + at) - load(largest + j));
    if (!job.log) write(job.out + at, weights);
    return weights;
  });
  for (int64_t j = 0; j < job.width; j += kLanes) store(sums + j, job.log ? log(load(sums + j)) : 1 / load(sums + j));
  for (int64_t row = 0, at = 0; row < job.rows; ++row, at += job.stride) {
    for_each_vector(job.width, [&](int64_t j, const auto& read, const auto& write) {
      write(job.out + at,
            job.log ? (read(job.x + at) - load(largest + j)) - load(sums + j) : read(job.out + at) * load(sums + j));
    });
  }
}

__attribute__((flatten)) void softmax_grad(const SoftmaxColumns& given) {
  const SoftmaxColumns job = given;
  alignas(64) float sums[kMaxSoftmaxColumns];
  sum_columns(job, sums, [&](int64_t at, int64_t, const auto& read, const auto&) {
    return job.log ? read(job.x + at) : read(job.x + at) * read(job.y + at);
  });
  for (int64_t row = 0, at = 0; row < job.rows; ++row, at += job.stride) {
    for_each_vector(job.width, [&](int64_t j, const auto& read, const auto& write) {
      const Floats grad = read(job.x + at), y = read(job.y + at), sum = load(sums + j);
      write(job.out + at, job.log ? grad - exp(y) * sum : y * (grad - sum));
    });
  }
}

// The weighted sum of read(row) over some taps. `Wide` has as many doubles as `Narrow` has floats.
template <class Narrow, class Wide, class Read>
SPORO_INLINE Narrow weighted_sum(const Tap* tap, const Tap* end, const Read& read) {
  const auto stretch = [&](const Tap* stop) {
    Narrow sum{};
    for (; tap < stop; ++tap) sum += read(tap->row) * tap->weight;
    return sum;
  };
  if (end - tap <= kStretch) return stretch(end);
  Wide total{};
  while (tap < end) total += __builtin_convertvector(stretch(tap + min<int64_t>(kStretch, end - tap)), Wide);
  return __builtin_convertvector(total, Narrow);
}

__attribute__((flatten)) void blend(const BlendedRows& given) {
  const BlendedRows job = given;
  for (int64_t j = 0; j < job.count; ++j) {
    const Tap *first = job.taps + job.starts[j], *end = job.taps + job.starts[j + 1];
    if (job.width == 1) {
      using Four = Vector<float, 4>;
      job.out[j] = weighted_sum<Four, Vector<double, 4>>(first, end, [&](int64_t row) { return Four{job.in[row]}; })[0];
      continue;
    }
    for_each_vector(job.width, [&](int64_t, const auto& read, const auto& write) {
      const auto row_of = [&](int64_t row) { return read(job.in + row * job.width); };
      write(job.out + j * job.width, weighted_sum<Floats, Vector<double, kLanes>>(first, end, row_of));
    });
  }
}

// The three ways to reach some places, as exp(variable - top), where `top` is the largest of the three variables.
struct Ways {
  Floats top, stay, move, skip;

  SPORO_INLINE Ways(const AlignmentStep& step, int64_t j) {
    const Floats here = load(step.before + j), last = load(step.before + j - 1);
    const Floats earlier = load(step.may_skip + j) > 0 ? load(step.before + j - 2) : splat(kNever);
    top = maximum(maximum(here, last), earlier);
    stay = weight(here), move = weight(last), skip = weight(earlier);
  }
  SPORO_INLINE Floats total() const { return stay + move + skip; }

 private:
  // One that is next to nothing becomes zero, since subnormal numbers are slow.
  SPORO_INLINE Floats weight(Floats variable) const {
    const Floats gap = variable - top;
    return gap < -60 ? Floats{} : exp(at_least(gap, -60));
  }
};

__attribute__((flatten)) void align(const AlignmentStep& step, const float* emitted, float* after) {
  for_each_vector(step.width, [&](int64_t j, const auto& read, const auto& write) {
    const Ways ways(step, j);
    write(after, ways.top + log(ways.total()) + read(emitted));
  });
}

__attribute__((flatten)) void align_grad(const AlignmentStep& step, const float* grad, float* shares, int64_t stride) {
  for_each_vector(step.width, [&](int64_t j, const auto& read, const auto& write) {
    const Ways ways(step, j);
    const Floats each = magnitude(read(grad)) < 0x1p-100f ? Floats{} : read(grad) / ways.total();
    write(shares, each * ways.stay);
    write(shares + stride, each * ways.move);
    write(shares + 2 * stride, load(step.may_skip + j) > 0 ? each * ways.skip : Floats{});
  });
}

}  // namespace

void add_columns(Routines& routines) { routines.columns = {softmax, softmax_grad, blend, align, align_grad}; }

}  // namespace sporo::simd::SPORO_ISA
