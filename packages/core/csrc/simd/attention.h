// What the inner loops of attention work on. Plain data only, as in routines.h.
#pragma once

#include <stdint.h>

namespace sporo::simd {

enum class DType : uint8_t;

constexpr int64_t kBlockQueries = 64;  // the lanes of a row of scores, over one or more vectors

// Rows of adjacent float32, float16 or bfloat16 items.
struct HeadRows {
  const void* data;
  DType type;
  const int64_t* offsets;  // or null for stride
  int64_t stride, count, width;
};

// The keys that one query sees are within [first, last).
struct Sight {
  int32_t first, last;
  float least;    // a key is hidden if the mask adds less than this
  bool is_plain;  // the mask leaves all scores within the range as they are
};

// One query's mask, of which one pointer is null.
struct MaskRow {
  const uint8_t* hidden;
  const float* added;
};

// The largest score that a query has met, and the sum of exp(score - max). Both are 0 if it sees no key.
struct RowWeights {
  float max, sum;
};

// What is known of a block's queries, with one in each lane.
struct alignas(64) QueryLanes {
  int32_t first[kBlockQueries], last[kBlockQueries];
  int32_t is_blind[kBlockQueries];  // all its scores count as `blind_score`, and have no gradient
  float max[kBlockQueries], sum[kBlockQueries];
  float mean_grad[kBlockQueries];  // of its weights, weighted by themselves
};

// A row of scores for each of some keys. `added` and `random` are laid out alike, or null.
struct ScoreTile {
  float* scores;
  int64_t first_key, keys, queries;
  float scale, blind_score;
  const float *added, *random;  // a weight is dropped unless its random number is below `keep`
  float keep, gain;
};

// A few queries, as dense rows that are filled up with zeros to whole vectors, and a row of scores for each.
struct FewQueries {
  int64_t count;
  float *rows, *scores;
  int64_t row_stride, score_stride;
};

struct AttentionLoops {
  // Widens rows, and fills each up with zeros to a whole vector.
  void (*read_rows)(const HeadRows&, float* out, int64_t out_stride);
  void (*copy_rows)(const float* in, int64_t in_stride, const HeadRows& out);  // of float32
  // Of a mask's first `count` keys. It hides those to which it adds over `gap` less than to some other.
  Sight (*survey)(MaskRow, int64_t count, float gap);
  // What to add to the scores of some keys, which is -inf for a hidden one.
  void (*read_mask)(MaskRow, const Sight&, int64_t first_key, int64_t keys, float* added);

  // Turns scores into exp(score - max) after dropout. If that raises a max, it shrinks the `width` rows of `outputs`.
  void (*weigh_tile)(const ScoreTile&, QueryLanes&, float* outputs, int64_t width);
  void (*divide_by_sums)(QueryLanes&, int64_t queries, float* outputs, int64_t width);
  void (*find_mean_grads)(const float* grads, const float* outputs, int64_t stride, int64_t queries, QueryLanes&);
  // Turns scores into weights after dropout, and the gradients of those into the gradients of the unscaled scores.
  void (*weigh_tile_grad)(const ScoreTile&, const QueryLanes&, float* grads);

  void (*score_keys)(const FewQueries&, const HeadRows& keys, const HeadRows& upcoming);
  // Turns one query's scores into exp(score - max). Returns the factor by which earlier ones must shrink.
  float (*weigh_row)(float* scores, int64_t count, float scale, const float* added, RowWeights& so_far);
  void (*add_values)(const FewQueries& sums, const HeadRows& values);
};

}  // namespace sporo::simd
