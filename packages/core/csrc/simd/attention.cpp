// The loops of attention: masks, the weights of a block with a query in each lane, and all the work of a few queries.
#include "simd/elementary.h"
#include "simd/halves.h"

namespace sporo::simd::SPORO_ISA {
namespace {

// Reads vectors of one type. A width that is no whole number of vectors ends in a part of one.
template <DType kType, class Item>
struct Reader {
  const HeadRows rows;

  SPORO_INLINE const Item* row(int64_t i) const {
    return static_cast<const Item*>(rows.data) + (rows.offsets ? rows.offsets[i] : i * rows.stride);
  }
  static SPORO_INLINE Floats whole(const Item* in) {
    if constexpr (kType == DType::float32) {
      return load(in);
    } else {
      return load_as<kType>(in);
    }
  }
  static SPORO_INLINE Floats part(const Item* in, int count) {
    if constexpr (kType == DType::float32) return load_first(in, count);
    Item padded[kLanes] = {};
    for (int piece = kLanes / 2; piece > 0; piece /= 2) {
      const int done = count & -2 * piece;
      if (count & piece) __builtin_memcpy(padded + done, in + done, piece * sizeof(Item));
    }
    return whole(padded);
  }
  // Calls visit(column, read) for each vector of a row.
  template <class Visit>
  SPORO_INLINE void across(const Visit& visit) const {
    int64_t j = 0;
    for (; j + kLanes <= rows.width; j += kLanes) visit(j, [=](const Item* in) { return whole(in + j); });
    if (const int left = rows.width - j) visit(j, [=](const Item* in) { return part(in + j, left); });
  }
};

template <class Visit>
SPORO_INLINE void with_reader(const HeadRows& rows, const Visit& visit) {
  if (rows.type == DType::float16) return visit(Reader<DType::float16, uint16_t>{rows});
  if (rows.type == DType::bfloat16) return visit(Reader<DType::bfloat16, uint16_t>{rows});
  visit(Reader<DType::float32, float>{rows});
}

__attribute__((flatten)) void read_rows(const HeadRows& rows, float* out, int64_t out_stride) {
  with_reader(rows, [=](const auto reader) {
    for (int64_t i = 0; i < reader.rows.count; ++i) {
      const auto* in = reader.row(i);
      reader.across([=](int64_t j, const auto& read) { store(out + i * out_stride + j, read(in)); });
    }
  });
}

void copy_rows(const float* in, int64_t in_stride, const HeadRows& rows) {
  const Reader<DType::float32, float> target{rows};
  for (int64_t i = 0; i < target.rows.count; ++i, in += in_stride) {
    float* out = const_cast<float*>(target.row(i));
    int64_t j = 0;
    for (; j + kLanes <= target.rows.width; j += kLanes) store(out + j, load(in + j));
    if (const int left = target.rows.width - j) store_first(out + j, load_first(in + j, left), left);
  }
}

SPORO_INLINE float largest_lane(Floats vector) {
  Vector<float, 4> quarters[kLanes / 4];
  store(quarters, vector);
  for (int j = 1; j < kLanes / 4; ++j) quarters[0] = quarters[j] > quarters[0] ? quarters[j] : quarters[0];
  const auto larger = [](float a, float b) { return a > b ? a : b; };
  return larger(larger(quarters[0][0], quarters[0][1]), larger(quarters[0][2], quarters[0][3]));
}

// The compiler vectorises this loop.
template <class T, class Test>
SPORO_INLINE bool all_of(const T* items, int64_t count, const Test& test) {
  decltype(sizeof(T) == 1 ? uint8_t{} : uint32_t{}) failures = 0;
  for (int64_t i = 0; i < count; ++i) failures |= !test(items[i]);
  return !failures;
}

template <class T, class Hides>
SPORO_INLINE Sight sight_of(const T* mask, int32_t count, float least, const Hides& hides) {
  constexpr int32_t kStep = 64;
  int32_t first = 0, last = count;
  while (last >= kStep && all_of(mask + last - kStep, kStep, hides)) last -= kStep;
  while (last > 0 && hides(mask[last - 1])) --last;
  while (first + kStep <= last && all_of(mask + first, kStep, hides)) first += kStep;
  while (first < last && hides(mask[first])) ++first;
  return {first, last, least, all_of(mask + first, last - first, [](T item) { return item == 0; })};
}

Sight survey(MaskRow mask, int64_t count, float gap) {
  if (mask.hidden) return sight_of(mask.hidden, count, 0, [](uint8_t hidden) { return hidden != 0; });
  Floats largest = splat(-kInfinity);
  for (int64_t i = 0; i < count; i += kLanes) {
    const int left = min<int64_t>(kLanes, count - i);
    const Floats added = left == kLanes ? load(mask.added + i) : load_first(mask.added + i, left);
    largest = (first_lanes(left) & (added > largest)) ? added : largest;
  }
  const float least = maximum(largest_lane(largest) - gap, -__FLT_MAX__);
  return sight_of(mask.added, count, least, [=](float added) { return added < least; });
}

void read_mask(MaskRow mask, const Sight& sight, int64_t first_key, int64_t keys, float* __restrict out) {
  const int64_t end = maximum<int64_t>(min(sight.last - first_key, keys), 0);
  const int64_t begin = min(maximum<int64_t>(sight.first - first_key, 0), end);
  const float least = sight.least;
  for (int64_t i = 0; i < begin; ++i) out[i] = -kInfinity;
  for (int64_t i = end; i < keys; ++i) out[i] = -kInfinity;
  if (sight.is_plain) {
    for (int64_t i = begin; i < end; ++i) out[i] = 0;
  } else if (const uint8_t* __restrict hidden = mask.hidden) {
    for (int64_t i = begin; i < end; ++i) out[i] = hidden[first_key + i] ? -kInfinity : 0;
  } else {
    const float* __restrict added = mask.added + first_key;
    for (int64_t i = begin; i < end; ++i) out[i] = added[i] < least ? -kInfinity : added[i];
  }
}

// One vector of a tile's queries, from a lane on.
struct Column {
  SPORO_INLINE Column(const ScoreTile& tile, const QueryLanes& lanes, int64_t lane)
      : tile(tile),
        lane(lane),
        first(load(lanes.first + lane) - static_cast<int32_t>(tile.first_key)),
        length(bit_cast<Bits>(load(lanes.last + lane) - load(lanes.first + lane))),
        is_blind(load(lanes.is_blind + lane)) {}

  SPORO_INLINE int64_t at(int32_t key) const { return key * kBlockQueries + lane; }

  // Scaled, or -inf for a hidden key whatever its score.
  SPORO_INLINE Floats masked(int32_t key) const {
    const Floats scores = is_blind ? splat(tile.blind_score) : load(tile.scores + at(key)) * tile.scale;
    if (!tile.added) return bit_cast<Bits>(key - first) < length ? scores : splat(-kInfinity);
    const Floats added = load(tile.added + at(key));
    return added == -kInfinity ? added : scores + added;
  }

  SPORO_INLINE Floats dropped(int32_t key, Floats x) const {
    return tile.random ? x * (load(tile.random + at(key)) < tile.keep ? splat(tile.gain) : Floats{}) : x;
  }

  const ScoreTile tile;
  const int64_t lane;
  const Int32s first;
  const Bits length;
  const Int32s is_blind;
};

SPORO_INLINE Floats shift_for(Floats max) { return max == -kInfinity ? Floats{} : max; }

// Until `divide_by_sums`, a query that has seen no key has a max of -inf. The max leaves out a NaN, but the sum has it.
void weigh_tile(const ScoreTile& tile, QueryLanes& lanes, float* outputs, int64_t width) {
  for (int64_t lane = 0; lane < tile.queries; lane += kLanes) {
    const Column column(tile, lanes, lane);
    float* const scores = column.tile.scores;
    const Floats before = load(lanes.max + lane);
    Floats max = before, sums{};
    for (int32_t key = 0; key < column.tile.keys; ++key) {
      const Floats masked = column.masked(key);
      store(scores + column.at(key), masked);
      max = masked > max ? masked : max;
    }
    const Floats shift = shift_for(max), shrink = decay(before - shift);
    for (int32_t key = 0; key < column.tile.keys; ++key) {
      const Floats weights = decay(load(scores + column.at(key)) - shift);
      sums += weights;
      store(scores + column.at(key), column.dropped(key, weights));
    }
    store(lanes.max + lane, max), store(lanes.sum + lane, load(lanes.sum + lane) * shrink + sums);
    for (int32_t i = 0; i < width; ++i) store(outputs + column.at(i), load(outputs + column.at(i)) * shrink);
  }
}

void divide_by_sums(QueryLanes& lanes, int64_t queries, float* outputs, int64_t width) {
  for (int64_t lane = 0; lane < queries; lane += kLanes) {
    const Floats sum = load(lanes.sum + lane), inverse = 1 / sum;
    store(lanes.max + lane, shift_for(load(lanes.max + lane)));
    for (float* out = outputs + lane; out < outputs + width * kBlockQueries; out += kBlockQueries) {
      store(out, sum == 0 ? Floats{} : load(out) * inverse);
    }
  }
}

void find_mean_grads(const float* grads, const float* outputs, int64_t stride, int64_t queries, QueryLanes& lanes) {
  for (int64_t i = 0; i < queries; ++i, grads += stride, outputs += stride) {
    Floats sums{};
    for (int64_t j = 0; j + kLanes <= stride; j += kLanes) sums += load(grads + j) * load(outputs + j);
    lanes.mean_grad[i] = sum_lanes(sums);
  }
}

void weigh_tile_grad(const ScoreTile& tile, const QueryLanes& lanes, float* grads) {
  for (int64_t lane = 0; lane < tile.queries; lane += kLanes) {
    const Column column(tile, lanes, lane);
    const Floats max = load(lanes.max + lane), sum = load(lanes.sum + lane), inverse = sum == 0 ? Floats{} : 1 / sum;
    const Floats mean_grad = load(lanes.mean_grad + lane), scale = column.is_blind ? Floats{} : splat(tile.scale);
    for (int32_t key = 0; key < column.tile.keys; ++key) {
      // The forward pass of a few queries rounds otherwise, so a score may be just above its max.
      const Floats scores = column.masked(key), weights = decay(at_most(scores - max, 0)) * inverse;
      const Floats of_scores = weights * (column.dropped(key, load(grads + column.at(key))) - mean_grad) * scale;
      const auto is_zero = (scores == -kInfinity) | (magnitude(of_scores) < kNegligible);
      store(column.tile.scores + column.at(key), column.dropped(key, weights));
      store(grads + column.at(key), is_zero ? Floats{} : of_scores);
    }
  }
}

// Calls visit(a type whose `value` is a count of rows, the first of them) for as many rows at a time as registers hold.
template <int kCount>
struct Rows {
  static constexpr int value = kCount;
};
template <int kCount = SPORO_TILE_VECTORS, class Visit>
SPORO_INLINE void in_rows(int64_t first, int64_t count, const Visit& visit) {
  for (; first + kCount <= count; first += kCount) visit(Rows<kCount>{}, first);
  if constexpr (kCount > 1) in_rows<kCount - 1>(first, count, visit);
}

// Leaves the sum of the lanes of vector i as the i-th float of the array.
template <int kCount, int kWidth = kLanes>
SPORO_INLINE void sum_each(Floats* vectors) {
  if constexpr (kWidth > 1) {
    SPORO_UNROLL
    for (int i = 0; i < kCount; i += 2) {
      const Floats low = vectors[i], high = vectors[min(i + 1, kCount - 1)];
      vectors[i / 2] = picked<kLanes, 0, 4, 2>(low, high) + picked<kLanes, 1, 4, 2>(low, high);
    }
    sum_each<(kCount + 1) / 2, kWidth / 2>(vectors);
  }
}

SPORO_INLINE void fetch_row(const HeadRows& rows, int64_t i) {
  const int64_t size = rows.type == DType::float32 ? 4 : 2;
  const char* row = static_cast<const char*>(rows.data) + i * rows.stride * size;
  for (int64_t byte = 0; byte < rows.width * size; byte += 64) __builtin_prefetch(row + byte, 0, 2);
}

template <int kRows, class Keys>
SPORO_INLINE void score_four_keys(const FewQueries& few, int64_t first, const Keys& keys, int64_t key) {
  decltype(keys.row(0)) rows[4];
  for (int k = 0; k < 4; ++k) rows[k] = keys.row(min(key + k, keys.rows.count - 1));
  Floats sums[4 * kRows] = {};
  keys.across([&](int64_t j, const auto& read) {
    SPORO_UNROLL
    for (int k = 0; k < 4; ++k) {
      const Floats items = read(rows[k]);
      SPORO_UNROLL
      for (int i = 0; i < kRows; ++i) sums[4 * i + k] += items * load(few.rows + (first + i) * few.row_stride + j);
    }
  });
  sum_each<4 * kRows>(sums);
  Vector<float, 4> quads[(4 * kRows + kLanes - 1) / kLanes * kLanes / 4];
  SPORO_UNROLL
  for (int i = 0; i < 4 * kRows; i += kLanes) store(quads + i / 4, sums[i / kLanes]);
  SPORO_UNROLL
  for (int i = 0; i < kRows; ++i) store(few.scores + (first + i) * few.score_stride + key, quads[i]);
}

__attribute__((flatten)) void score_keys(const FewQueries& given, const HeadRows& rows, const HeadRows& upcoming) {
  const FewQueries few = given;
  constexpr int64_t kAhead = 48;  // keys. The hardware does not keep up where the heads are interleaved
  const HeadRows values = upcoming;
  with_reader(rows, [&](const auto keys) {
    in_rows(0, few.count, [&](auto count, int64_t first) {
      for (int64_t key = 0; key < keys.rows.count; key += 4) {
        for (int64_t i = key; first == 0 && i < key + 4; ++i) fetch_row(values, i), fetch_row(keys.rows, i + kAhead);
        score_four_keys<count.value>(few, first, keys, key);
      }
    });
  });
}

float weigh_row(float* scores, int64_t count, float scale, const float* added, RowWeights& so_far) {
  Floats largest = splat(-kInfinity), sums{};
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats addend = added ? load(added + i) : Floats{};
    const auto is_shown = first_lanes(min<int64_t>(count - i, kLanes)) & (addend != -kInfinity);
    const Floats masked = is_shown ? load(scores + i) * scale + addend : splat(-kInfinity);
    store(scores + i, masked);
    largest = masked > largest ? masked : largest;
  }
  const float max = maximum(largest_lane(largest), so_far.max);
  const Floats shift = shift_for(splat(max));
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats weights = decay(load(scores + i) - shift);
    sums += weights;
    store(scores + i, weights);
  }
  const float shrink = decay(so_far.max - shift)[0];
  so_far = {max, so_far.sum * shrink + sum_lanes(sums)};
  return shrink;
}

// read(a row of values, j) gives the j-th vector from the column on.
template <int kRows, int kVectors, class Values, class Read>
SPORO_INLINE void add_columns(const FewQueries& few, int64_t first, const Values& values, int64_t column,
                              const Read& read) {
  Floats sums[kRows][kVectors] = {};
  const float* weights = few.scores + first * few.score_stride;
  for (int64_t key = 0; key < values.rows.count; ++key) {
    SPORO_UNROLL
    for (int j = 0; j < kVectors; ++j) {
      const Floats items = read(values.row(key) + column, j);
      SPORO_UNROLL
      for (int i = 0; i < kRows; ++i) sums[i][j] += items * weights[i * few.score_stride + key];
    }
  }
  SPORO_UNROLL
  for (int i = 0; i < kRows; ++i) {
    float* out = few.rows + (first + i) * few.row_stride + column;
    SPORO_UNROLL
    for (int j = 0; j < kVectors; ++j) store(out + j * kLanes, load(out + j * kLanes) + sums[i][j]);
  }
}

__attribute__((flatten)) void add_values(const FewQueries& given, const HeadRows& rows) {
  const FewQueries few = given;
  with_reader(rows, [&](const auto values) {
    in_rows(0, few.count, [&](auto count, int64_t first) {
      const int64_t width = values.rows.width;
      const auto whole = [&](const auto* in, int j) { return values.whole(in + j * kLanes); };
      int64_t at = 0;
      for (; at + 4 * kLanes <= width; at += 4 * kLanes) add_columns<count.value, 4>(few, first, values, at, whole);
      for (; at + kLanes <= width; at += kLanes) add_columns<count.value, 1>(few, first, values, at, whole);
      const auto part = [&](const auto* in, int) { return values.part(in, width - at); };
      if (at < width) add_columns<count.value, 1>(few, first, values, at, part);
    });
  });
}

}  // namespace

void add_attention(Routines& routines) {
  routines.attention = {read_rows,       copy_rows,       survey,     read_mask, weigh_tile, divide_by_sums,
                        find_mean_grads, weigh_tile_grad, score_keys, weigh_row, add_values};
}

}  // namespace sporo::simd::SPORO_ISA
