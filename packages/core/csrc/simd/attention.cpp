// From a row of attention scores to weights, and back.
#include "simd/math.h"

namespace sporo::simd::SPORO_ISA {
namespace {

// Replaces each vector of scores by masked(scores, its position, how many of them count), and hides the others.
template <class Masked>
SPORO_INLINE Floats largest_masked(const ScoreRow& row, const Masked& masked) {
  Floats largest = splat(-kInfinity);
  const auto keep = [&](int64_t i, Floats scores) {
    store(row.scores + i, scores);
    largest = scores > largest ? scores : largest;
  };
  int64_t i = 0;
  for (; i + kLanes <= row.visible; i += kLanes) keep(i, masked(load(row.scores + i), i, kLanes));
  for (; i < row.count; i += kLanes) {
    const int count = row.visible > i ? row.visible - i : 0;
    keep(i, first_lanes(count) ? masked(load(row.scores + i), i, count) : splat(-kInfinity));
  }
  return largest;
}

// Scales and masks the scores in place, up to a whole vector. Returns the largest, which may leave out a NaN.
SPORO_INLINE float mask_scores(const ScoreRow& row) {
  const float scale = row.scale;
  Floats largest;
  if (const uint8_t* __restrict hidden = row.hidden) {
    float* __restrict scores = row.scores;
    for (int64_t i = 0; i < row.visible; ++i) scores[i] = hidden[i] ? -kInfinity : scores[i] * scale;
    largest = largest_masked(row, [](Floats scores, int64_t, int) { return scores; });
  } else if (row.added) {
    largest = largest_masked(row, [&](Floats scores, int64_t i, int count) {
      const Floats added = count == kLanes ? load(row.added + i) : load_first(row.added + i, count);
      return added == -kInfinity ? added : scores * scale + added;
    });
  } else {
    largest = largest_masked(row, [&](Floats scores, int64_t, int) { return scores * scale; });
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
