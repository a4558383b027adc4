// What the loops that order, search and compare items take. As in routines.h, there is only plain data here.
#pragma once

#include <stdint.h>

namespace sporo::simd {

enum class DType : uint8_t;

constexpr int64_t kFewKeys = 96;  // up to here, to compare each pair is quicker than to sort by digits

// A key is an unsigned integer that orders as its item does: the zeros are equal, and every NaN is the largest key.
// Items of 8 bytes have keys of 8 bytes, and all others have keys of 4.
template <class Key>
struct KeyLoops {
  // `descending` inverts the keys.
  void (*make)(DType, const void* items, int64_t count, bool descending, Key* keys);
  // minima[j] = the least of the keys j, j + groups, j + 2 groups and so on.
  void (*fold)(const Key* keys, int64_t count, int64_t groups, Key* minima);
  int64_t (*count_below)(const Key* keys, int64_t count, Key limit);
  // Lists the positions of the keys in [low, high], and returns how many there are. It needs room for them all.
  int64_t (*find)(const Key* keys, int64_t count, Key low, Key high, uint64_t* positions);
};

enum class Metric { manhattan, euclidean };
constexpr int64_t kDistancePanelBytes = 256;

// Some points, each a row of `depth` coordinates, against a panel of others, in which each point is a column. A row of
// a panel is kDistancePanelBytes long, and only its first `columns` items matter.
struct PointPairs {
  const void *points, *panel;
  int64_t count, columns, depth;
  void* out;
  int64_t out_stride;
};

struct DistanceLoops {
  // out[i][j] = the distance from point i to column j.
  void (*measure)(Metric, const PointPairs&);
  // out[j][k] = the sum over i of weights[i][j] * (panel[k][j] - points[i][k]), or for the Manhattan metric of the
  // weight times that difference's sign. The weights are a panel too.
  void (*pull)(Metric, const PointPairs&, const void* weights);
};

}  // namespace sporo::simd
