// An element-wise loop, compiled to steps that each run over a tile of items that stays in the first-level cache.
#pragma once

#include "kernels/dtype.h"
#include "kernels/kernels.h"

namespace sporo::elementwise {

constexpr int64_t kTile = 512;

// An input that repeats after at most this many items is laid out once for a whole task.
constexpr int64_t kMaxPeriod = 1024;

// How far a gather may write past the items that it was asked for.
constexpr int64_t kSlackBytes = simd::kBlockBytes;

struct Input {
  enum class Kind { scalar, dense, periodic, strided };
  using Gather = void (*)(const Input&, const void* data, int64_t start, int64_t count, void* out);

  Kind kind;
  int buffer, value, item_size;
  int64_t span, period;    // items that it reaches in its buffer, and after which it repeats
  std::vector<Axis> axes;  // at least two
  Gather gather;
  int last_read = -1;  // the last step of the body that reads it
};

struct Output {
  int buffer, value, item_size;
  int step;  // of the body, which computes it
};

// Every value has an entry in a table of addresses at the start of the scratch memory, and a home after that.
struct TileProgram {
  int64_t count = 0, scratch_bytes = 0;
  double cycles_each = 0;
  bool can_fail = false;
  std::vector<Input> inputs;
  std::vector<simd::Step> prologue;  // depends on scalars only, and runs once for a task
  std::vector<simd::Step> body;
  std::vector<Output> outputs;
  std::vector<int> item_sizes;
  Ints homes;
};

// Also records in `slots` what the loop needs of each buffer.
TileProgram compile(const Loop& loop, int64_t input_count, std::vector<Slot>& slots);

Input describe_input(int buffer, int item_size, const Ints& shape, const Ints& strides);

// Operations that go item by item: the C library's functions, and integer division, powers and shifts.
extern const simd::NamedOperation kScalarOperations[];

// Copies items of this size, or repeats a scalar.
simd::Operation copy_operation(int item_size);

}  // namespace sporo::elementwise
