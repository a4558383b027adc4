// What the inner loops of recurrent layers work on. Plain data only, as in routines.h.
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

}  // namespace sporo::simd
