// An element-wise loop, compiled to steps that each run over a tile of items that stays in the first-level cache.
#pragma once

#include <memory>
#include <optional>

#include "kernels/dtype.h"
#include "kernels/kernels.h"

namespace sporo::elementwise {

// Threads divide a loop at multiples of this. The tiles of a short loop hold more items.
constexpr int64_t kTile = 512;

// An input that repeats after at most this many items is laid out once for a whole task.
constexpr int64_t kMaxPeriod = 16384;

// How far a gather may write past the items that it was asked for.
constexpr int64_t kSlackBytes = simd::kBlockBytes;

struct Input {
  enum class Kind { scalar, dense, periodic, strided };
  // Returns where the items are: at `out`, or if they are adjacent and `may_stay`, in the data itself.
  using Gather = void* (*)(const Input&, void* data, int64_t start, int64_t count, bool may_stay, void* out);

  Kind kind;
  int buffer, value, item_size;
  int64_t span, period;    // items that it reaches in its buffer, and after which it repeats
  std::vector<Axis> axes;  // at least two
  Gather gather;
  void (*move)(const simd::Move&);
  // A large transposed input is first copied into the order of the loop, and a small mask is converted. The result is
  // at this offset in the shared scratch memory.
  std::optional<Kernel> preparation;
  int64_t prepared_at;
  int last_read = -1;       // the last step of the body that reads it
  bool is_by_rows = false;  // in a tile of whole rows, only RowSteps read it, and where it lies
};

struct Scalar {
  int buffer, value, item_size;
};

struct Output {
  int buffer, value, item_size;
  int step;  // of the body, which computes it
};

// Every value has an entry in a table of addresses at the start of the scratch memory, and a home after that.
struct TileProgram {
  int64_t count = 0, scratch_bytes = 0;
  int64_t tile = kTile, block = 1;  // items; operations run over the end of a tile unless it holds whole blocks
  double cycles_each = 0;
  bool can_fail = false;
  std::vector<Input> inputs;  // but for the scalars, of which a polynomial has many
  std::vector<Scalar> scalars;
  std::vector<simd::Step> prologue;  // depends on scalars only, and runs once for a task
  std::vector<simd::Step> body;
  // If `row` is not 0, tiles hold whole rows of so many items, or a part of one. There, each of `row_steps` that has an
  // operation replaces its step of the body.
  int64_t row = 0, shortest_row = 0;
  std::vector<simd::RowStep> row_steps;
  std::vector<Output> outputs;
  std::vector<int> item_sizes;
  Ints homes;
  // Where scalars are assumed to fit the narrow type of the arrays that they meet, the prologue fails if one does
  // not. Then this program runs, which assumes nothing.
  std::shared_ptr<const TileProgram> fallback;
};

// Also records in `kernel` what the loop needs of each buffer, and of the shared scratch memory.
TileProgram compile(const Loop& loop, int64_t input_count, Kernel& kernel);

Input describe_input(int buffer, int item_size, const Ints& shape, const Ints& strides);
void set_item_size(Input& input, int item_size);

// Lets steps read slices and broadcasts where they lie, if the rows are long enough. `forms` has what each step of the
// body runs, or null for a conversion.
void plan_rows(TileProgram& program, const std::vector<const simd::NamedOperation*>& forms);

}  // namespace sporo::elementwise
