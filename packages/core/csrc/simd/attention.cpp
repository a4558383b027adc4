// From a row of attention scores to weights, and back.
#include "simd/math.h"

namespace sporo::simd::SPORO_ISA {
namespace {

// Scales and masks the scores in place, up to a whole vector. Returns the largest, which may leave out a NaN.
SPORO_INLINE float mask_scores(const ScoreRow& row) {
  float* __restrict scores = row.scores;
  const int64_t visible = row.visible;
  const float scale = row.scale;
  if (const uint8_t* __restrict hidden = row.hidden) {
    for (int64_t i = 0; i < visible; ++i) scores[i] = hidden[i] ? -kInfinity : scores[i] * scale;
  } else if (const float* __restrict added = row.added) {
    for (int64_t i = 0; i < visible; ++i)
      scores[i] = added[i] == -kInfinity ? -kInfinity : scores[i] * scale + added[i];
  } else {
    for (int64_t i = 0; i < visible; i += kLanes) store(scores + i, load(scores + i) * scale);
  }
  Floats largest = splat(-kInfinity);
  int64_t i = 0;
  for (; i + kLanes <= visible; i += kLanes) largest = load(scores + i) > largest ? load(scores + i) : largest;
  for (; i < row.count; i += kLanes) {
    const Floats last = first_lanes(visible - i) ? load(scores + i) : splat(-kInfinity);
    store(scores + i, last);
    largest = last > largest ? last : largest;
  }
  Vector<float, 4> quarters[kLanes / 4];
  store(quarters, largest);
  for (int j = 1; j < kLanes / 4; ++j) quarters[0] = quarters[j] > quarters[0] ? quarters[j] : quarters[0];
  const auto larger = [](float a, float b) { return a > b ? a : b; };
  return larger(larger(quarters[0][0], quarters[0][1]), larger(quarters[0][2], quarters[0][3]));
}

SPORO_INLINE Floats dropped(const ScoreRow& row, int64_t i, Floats x) {
  return row.random ? x * (load(row.random + i) < row.keep ? splat(row.gain) : Floats{}) : x;
}

float weigh_scores(const ScoreRow& given, RowWeights& so_far) {
  const ScoreRow row = given;
  const float largest = mask_scores(row);
  const bool is_new = so_far.sum == 0;
  const float max = largest > so_far.max || (is_new && largest > -kInfinity) ? largest : so_far.max;
  Floats sums{};
  for (int64_t i = 0; i < row.count; i += kLanes) {
    const Floats weights = decay(load(row.scores + i) - max);
    sums += weights;
    store(row.scores + i, dropped(row, i, weights));
  }
  const float shrink = is_new || max == so_far.max ? 1 : decay(splat(so_far.max - max))[0];
  so_far = {max, so_far.sum * shrink + sum_lanes(sums)};
  return shrink;
}

void weigh_scores_grad(const ScoreRow& given, RowWeights whole, float mean_grad, float* grads) {
  const ScoreRow row = given;
  mask_scores(row);
  const float inverse = whole.sum == 0 ? 0 : 1 / whole.sum;
  for (int64_t i = 0; i < row.count; i += kLanes) {
    const Floats scores = load(row.scores + i), weights = decay(scores - whole.max) * inverse;
    const Floats of_scores = weights * (dropped(row, i, load(grads + i)) - mean_grad) * row.scale;
    store(row.scores + i, dropped(row, i, weights));
    store(grads + i, ((scores == -kInfinity) | (magnitude(of_scores) < kNegligible)) ? Floats{} : of_scores);
  }
}

}  // namespace

void add_attention(Routines& routines) {
  routines.weigh_scores = weigh_scores;
  routines.weigh_scores_grad = weigh_scores_grad;
}

}  // namespace sporo::simd::SPORO_ISA
