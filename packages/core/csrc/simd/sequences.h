// What the inner loops of recurrent layers and of attention work on. Plain data only, as in routines.h.
#pragma once

#include <stdint.h>

namespace sporo::simd {

enum class Cell : uint8_t { lstm, gru, tanh, relu };

// Some hidden units of one sequence at one step. The gates of a unit are `gate_stride` apart.
struct CellStep {
  int64_t units, gate_stride, sum_stride;
  const float *sums, *previous;  // the hidden product of each gate, and h before the step
  float* gates;                  // come as the input's product, and leave activated
  float* kept;                   // c before the step, or the hidden product of a GRU's candidate
  float *c, *output, *next;
};

// The same units on the way back. `of_h` leaves as the part of the gradient that does not pass the hidden product.
struct CellStepGrad {
  int64_t units, gate_stride;
  const float *gates, *kept, *previous, *of_output;
  float *of_h, *of_c;
  float *of_input, *of_hidden;  // the gradients of the two products, which differ only in a GRU
};

// One query against some keys. `scores` has room for whole vectors.
struct ScoreRow {
  float* scores;
  int64_t count, visible;  // the keys from `visible` on are hidden
  float scale;
  const uint8_t* hidden;  // or null
  const float* added;     // or null
  const float* random;    // or null. A weight is dropped unless its number is below `keep`
  float keep, gain;
};

// The largest score that a query has met, and the sum of exp(score - max). Both are 0 if it sees no key.
struct RowWeights {
  float max, sum;
};

}  // namespace sporo::simd
