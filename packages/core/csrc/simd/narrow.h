// What the inner loops of products with narrow weights work on. Plain data only, as in routines.h.
#pragma once

#include <stdint.h>

namespace sporo::simd {

// out[row][line] = the sum over k < depth of floats[row][k] * item k of that line of halves.
struct FewRows {
  const float* floats;  // dense
  const uint16_t* halves;
  int64_t rows, lines, depth;
  int64_t stride;  // of the halves' axis whose items are not adjacent
  float* out;      // dense
};

struct HalfLoops {
  void (*along_lines)(const FewRows&);   // the items of a line are adjacent
  void (*across_lines)(const FewRows&);  // the lines are
};

// Quantized weights come in blocks of inputs that share a scale, and in panels of outputs. docs/formats.md has the
// order.
constexpr int64_t kQuantizedBlock = 32, kQuantizedPanel = 32;

// One block of a row of inputs, as integers from -127 to 127.
struct InputBlock {
  uint32_t words[kQuantizedBlock / 4];
  float scale;
  int32_t excess;  // what the weights' offset adds to a sum of products with them, negated
};

// One panel of results.
struct QuantizedProduct {
  const InputBlock* inputs;  // (blocks, rows)
  const uint32_t* words;
  const uint16_t* scales;
  int64_t rows, blocks;
  float* out;  // (rows, kQuantizedPanel)
};

struct QuantizedLoops {
  // Turns `count` floats into blocks that are `stride` apart. The last is filled up with zeros.
  void (*quantize)(const float* in, int64_t count, InputBlock* out, int64_t stride);
  void (*multiply)(const QuantizedProduct&);
};

}  // namespace sporo::simd
