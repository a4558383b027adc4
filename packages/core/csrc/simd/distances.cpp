// Distances from the differences themselves. The shortcut through a matrix product would cancel for near points.
#include "simd/math.h"

namespace sporo::simd::SPORO_ISA {
namespace {

constexpr int kTileRows = 4, kTileVectors = SPORO_TILE_VECTORS;
constexpr int64_t kLongestSum = 256;  // terms in one chain of additions, so that float32 does not drift

// Calls term(sum, row, vector, step) for a tile of sums, and gives them.
template <class T, class Term>
SPORO_INLINE void sum_tile(int64_t steps, const Term& term, Vector<T> (&totals)[kTileRows][kTileVectors]) {
  for (int64_t first = 0; first == 0 || first < steps; first += kLongestSum) {
    Vector<T> sums[kTileRows][kTileVectors] = {};
    for (int64_t step = first, end = min(steps, first + kLongestSum); step < end; ++step) {
      SPORO_UNROLL
      for (int i = 0; i < kTileRows * kTileVectors; ++i) {
        term(sums[i / kTileVectors][i % kTileVectors], i / kTileVectors, i % kTileVectors, step);
      }
    }
    SPORO_UNROLL
    for (int i = 0; i < kTileRows * kTileVectors; ++i) {
      Vector<T>&total = totals[i / kTileVectors][i % kTileVectors], sum = sums[i / kTileVectors][i % kTileVectors];
      total = first == 0 ? sum : total + sum;
    }
  }
}

template <class T>
struct Tiling {
  static constexpr int kItems = SPORO_VECTOR_BYTES / sizeof(T), kWidth = kTileVectors * kItems;
  static constexpr int kPanelStride = kDistancePanelBytes / sizeof(T);
};

template <class T, Metric kMetric>
void measure_with(const PointPairs& job) {
  using Tile = Tiling<T>;
  for (int64_t row = 0; row < job.count; row += kTileRows) {
    const T* points[kTileRows];
    for (int i = 0; i < kTileRows; ++i) {
      points[i] = static_cast<const T*>(job.points) + min(row + i, job.count - 1) * job.depth;
    }
    for (int64_t column = 0; column < job.columns; column += Tile::kWidth) {
      const T* panel = static_cast<const T*>(job.panel) + column;
      const auto term = [&](Vector<T> & sum, int i, int vector, int64_t k) __attribute__((always_inline)) {
        const Vector<T> gap = load(panel + k * Tile::kPanelStride + vector * Tile::kItems) - points[i][k];
        if constexpr (kMetric == Metric::euclidean) sum += gap * gap;
        if constexpr (kMetric == Metric::manhattan) sum += magnitude(gap);
      };
      Vector<T> totals[kTileRows][kTileVectors];
      sum_tile<T>(job.depth, term, totals);
      for (int i = 0; i < min<int64_t>(kTileRows, job.count - row); ++i) {
        const T* sums = reinterpret_cast<const T*>(totals[i]);
        T* __restrict out = static_cast<T*>(job.out) + (row + i) * job.out_stride + column;
        for (int j = 0, end = min<int64_t>(Tile::kWidth, job.columns - column); j < end; ++j) {
          out[j] = kMetric != Metric::euclidean ? sums[j]
                   : sizeof(T) == 4             ? T{__builtin_sqrtf(sums[j])}
                                                : static_cast<T>(__builtin_sqrt(sums[j]));
        }
      }
    }
  }
}

// A row of a tile is a coordinate here, and the steps are the points.
template <class T, bool kTakesSign>
void pull_with(const PointPairs& job, const T* all_weights) {
  using Tile = Tiling<T>;
  for (int64_t first = 0; first < job.depth; first += kTileRows) {
    int64_t coordinates[kTileRows];
    for (int i = 0; i < kTileRows; ++i) coordinates[i] = min(first + i, job.depth - 1);
    for (int64_t column = 0; column < job.columns; column += Tile::kWidth) {
      const T *panel = static_cast<const T*>(job.panel) + column, *weights = all_weights + column;
      const auto term = [&](Vector<T> & sum, int i, int vector, int64_t point) __attribute__((always_inline)) {
        Vector<T> gap = load(panel + coordinates[i] * Tile::kPanelStride + vector * Tile::kItems) -
                        static_cast<const T*>(job.points)[point * job.depth + coordinates[i]];
        if constexpr (kTakesSign) gap = gap > 0 ? splat<T>(1) : gap < 0 ? splat<T>(-1) : gap;
        sum += gap * load(weights + point * Tile::kPanelStride + vector * Tile::kItems);
      };
      Vector<T> totals[kTileRows][kTileVectors];
      sum_tile<T>(job.count, term, totals);
      for (int j = 0; j < min<int64_t>(Tile::kWidth, job.columns - column); ++j) {
        T* out = static_cast<T*>(job.out) + (column + j) * job.out_stride;
        for (int i = 0; i < kTileRows; ++i) out[coordinates[i]] = reinterpret_cast<const T*>(totals[i])[j];
      }
    }
  }
}

template <class T>
void measure(Metric metric, const PointPairs& job) {
  if (metric == Metric::euclidean) return measure_with<T, Metric::euclidean>(job);
  measure_with<T, Metric::manhattan>(job);
}

template <class T>
void pull(Metric metric, const PointPairs& job, const void* weights) {
  (metric == Metric::manhattan ? pull_with<T, true> : pull_with<T, false>)(job, static_cast<const T*>(weights));
}

}  // namespace

void add_distances(Routines& routines) {
  routines.float_distances = {measure<float>, pull<float>};
  routines.double_distances = {measure<double>, pull<double>};
}

}  // namespace sporo::simd::SPORO_ISA
