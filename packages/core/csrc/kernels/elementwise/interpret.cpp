// Running TilePrograms.
#include <atomic>
#include <cstring>

#include "kernels/elementwise/tile_program.h"

namespace sporo {
namespace elementwise {
namespace {

void repeat_scalar(void* block, int item_size) {
  if (item_size == 16) return;  // only its parts are read, which are scalars of their own
  constexpr uint64_t kRepeater[] = {0, 0x0101010101010101, 0x0001000100010001, 0, 0x0000000100000001};
  uint64_t word;
  std::memcpy(&word, block, sizeof word);
  if (item_size < 8) word = (word & ((uint64_t{1} << 8 * item_size) - 1)) * kRepeater[item_size];
  std::fill_n(static_cast<uint64_t*>(block), simd::kBlockBytes / sizeof word, word);
}

// One thread's pass over a range of a loop.
class Task {
 public:
  Task(const TileProgram& program, const Call& call, int thread)
      : program_(program),
        call_(call),
        thread_(thread),
        scratch_(call.local<char>(thread)),
        values_(call.local<void*>(thread)) {}

  bool run(int64_t begin, int64_t end) {
    if (!prepare(begin, end)) return program_.fallback && Task(*program_.fallback, call_, thread_).run(begin, end);
    const bool in_place = end - begin >= program_.block && can_write_in_place();
    const int64_t row = long_row();
    for (int64_t start = begin, count; start < end; start += count) {
      count = std::min(program_.tile, end - start);
      if (row) count = std::min(count, std::max((row - start % row) & -program_.block, program_.block));
      if (count > kTile) count &= -program_.block;  // a shorter end is quicker to copy than to run apart
      const bool whole_blocks = (count & (program_.block - 1)) == 0;
      for (const Input& input : program_.inputs) locate(input, begin, start, count, whole_blocks);
      for (const Output& output : program_.outputs) {
        values_[output.value] = in_place && whole_blocks ? address(output, start) : home(output.value);
      }
      for (const simd::Step& step : program_.body) {
        if (!step.operation(step, values_, count)) return false;
      }
      if (in_place && whole_blocks) continue;
      for (const Output& output : program_.outputs) {
        std::memcpy(address(output, start), home(output.value), count * output.item_size);
      }
    }
    return true;
  }

 private:
  char* home(int value) const { return scratch_ + program_.homes[value]; }

  char* address(const Input& input, int64_t item) const {
    char* data = input.transposition ? call_.shared_scratch + input.transposed_at : call_.at<char>(input.buffer);
    return data + item * input.item_size;
  }
  char* address(const Output& output, int64_t item) const {
    return call_.at<char>(output.buffer) + item * output.item_size;
  }

  // The length of a slice's rows, if tiles had better end with them. Only a block that spans two is then gathered.
  int64_t long_row() const {
    for (const Input& input : program_.inputs) {
      if (input.kind != Input::Kind::strided) continue;
      const Axis& along = input.axes.back();
      if (along.source == 1 && along.size >= 24 * program_.block) return along.size;
    }
    return 0;
  }

  bool prepare(int64_t begin, int64_t end) {
    for (size_t value = 0; value < program_.homes.size(); ++value) values_[value] = home(value);
    for (const Input& input : program_.inputs) {
      if (input.kind == Input::Kind::scalar) {
        std::memcpy(home(input.value), address(input, 0), input.item_size);
        repeat_scalar(home(input.value), input.item_size);
      } else if (input.kind == Input::Kind::periodic) {
        const int64_t count = std::min(end - begin, program_.tile + input.period);
        input.gather(input, address(input, 0), begin, count, false, home(input.value));
      }
    }
    for (const simd::Step& step : program_.prologue) {
      if (!step.operation(step, values_, 1)) return false;
      repeat_scalar(values_[step.result], program_.item_sizes[step.result]);
    }
    return true;
  }

  // Not if an output is the memory of an input that a later step still reads.
  bool can_write_in_place() const {
    for (const Output& output : program_.outputs) {
      for (const Input& input : program_.inputs) {
        if (input.last_read > output.step && address(input, 0) == address(output, 0)) return false;
      }
    }
    return true;
  }

  void locate(const Input& input, int64_t begin, int64_t start, int64_t count, bool whole_blocks) {
    void*& value = values_[input.value];
    if (input.kind == Input::Kind::dense) {
      value = whole_blocks ? address(input, start)
                           : std::memcpy(home(input.value), address(input, start), count * input.item_size);
    } else if (input.kind == Input::Kind::periodic) {
      value = home(input.value) + (start - begin) % input.period * input.item_size;
    } else if (input.kind == Input::Kind::strided) {
      value = input.gather(input, address(input, 0), start, count, whole_blocks, home(input.value));
    }
  }

  const TileProgram& program_;
  const Call& call_;
  int thread_;
  char* scratch_;
  void** values_;
};

void transpose_inputs(const TileProgram& program, const Call& call) {
  for (const Input& input : program.inputs) {
    if (!input.transposition) continue;
    void* const buffers[] = {call.buffers[input.buffer], call.shared_scratch + input.transposed_at};
    input.transposition->run(buffers, call.thread_scratch, call.threads);
  }
}

}  // namespace
}  // namespace elementwise

Kernel plan_elementwise(int64_t input_count, const std::vector<Loop>& loops) {
  using namespace elementwise;
  require(input_count >= 0 && input_count < 1 << 24, "elementwise: the input count is negative or too large");
  Ints outputs;
  for (const Loop& loop : loops) {
    for (const LoopOutput& output : std::get<3>(loop)) outputs.push_back(std::get<0>(output));
  }
  std::sort(outputs.begin(), outputs.end());
  require(std::adjacent_find(outputs.begin(), outputs.end()) == outputs.end(),
          "elementwise: an output is written twice");

  Kernel kernel(std::vector<Slot>(input_count), std::vector<Slot>(outputs.size()));
  std::vector<TileProgram> programs;
  Ints first_tiles{0};  // the tiles of all loops are numbered through
  double cycles = 0;
  for (const Loop& loop : loops) {
    TileProgram program = compile(loop, input_count, kernel);
    if (program.count == 0) continue;
    kernel.can_fail |= program.can_fail;
    for (const Input& input : program.inputs) {
      if (!input.transposition) continue;
      kernel.thread_scratch = std::max(kernel.thread_scratch, input.transposition->scratch_bytes(1));
    }
    kernel.thread_scratch = std::max(kernel.thread_scratch, program.scratch_bytes);
    first_tiles.push_back(first_tiles.back() + ceil_div(program.count, kTile));
    require(first_tiles.back() <= kMaxSize, "elementwise: the loops are too large");
    cycles += program.cycles_each * program.count;
    programs.push_back(std::move(program));
  }
  if (programs.empty()) return kernel;

  const double cycles_each = cycles / first_tiles.back();
  kernel.body = [programs = std::move(programs), first_tiles, cycles_each](const Call& call) {
    for (const TileProgram& program : programs) transpose_inputs(program, call);
    std::atomic<bool> failed{false};
    call.parallel_for(first_tiles.back(), cycles_each, [&](int64_t begin, int64_t end, int thread) {
      size_t loop = std::upper_bound(first_tiles.begin(), first_tiles.end(), begin) - first_tiles.begin() - 1;
      for (; first_tiles[loop] < end; ++loop) {
        const TileProgram& program = programs[loop];
        const int64_t from = std::max<int64_t>(begin - first_tiles[loop], 0) * kTile;
        const int64_t to = std::min(program.count, (std::min(end, first_tiles[loop + 1]) - first_tiles[loop]) * kTile);
        if (!Task(program, call, thread).run(from, to)) failed = true;
      }
    });
    if (failed) throw DivisionByZero("integer division or modulo by zero");
  };
  return kernel;
}

}  // namespace sporo
