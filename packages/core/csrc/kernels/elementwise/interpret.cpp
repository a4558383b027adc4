// Running TilePrograms.
#include <atomic>
#include <cstring>

#include "kernels/elementwise/tile_program.h"

namespace sporo {
namespace elementwise {
namespace {

template <class Item>
uint64_t repeated(const void* item) {
  Item bits;
  std::memcpy(&bits, item, sizeof bits);
  return bits * (~uint64_t{0} / static_cast<Item>(-1));
}

void repeat_scalar(const void* item, int item_size, void* block) {
  if (item_size == 16) return void(std::memmove(block, item, 16));  // only its parts are read, as scalars of their own
  const uint64_t word = item_size == 8   ? repeated<uint64_t>(item)
                        : item_size == 4 ? repeated<uint32_t>(item)
                        : item_size == 2 ? repeated<uint16_t>(item)
                                         : repeated<uint8_t>(item);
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
    begin_ = begin, end_ = end;
    in_place_ = end - begin >= program_.block && can_write_in_place();
    const int64_t row = long_row();
    for (int64_t start = begin, count; start < end; start += count) {
      count = std::min(program_.tile, end - start);
      if (row) count = std::min(count, row - start % row);
      int64_t rows = 0;
      if (program_.row) {
        if (count > kTile) count = std::min(count, end - start - program_.block);  // only the last tile is copied
        rows = locate_rows(start, count);
      } else if (count > kTile && (!row || start + count + program_.block > end)) {
        count &= -program_.block;  // a shorter end is quicker to copy than to run apart
      }
      if (!run_tile(start, count, rows)) return false;
    }
    return true;
  }

 private:
  // With no `rows`, all inputs are made dense first.
  bool run_tile(int64_t start, int64_t count, int64_t rows) {
    const bool whole_blocks = (count & (program_.block - 1)) == 0;
    const bool has_room = whole_blocks || start + count + program_.block <= end_;
    for (const Input& input : program_.inputs) {
      if (!rows || !input.is_by_rows) locate(input, start, count, whole_blocks, has_room);
    }
    for (const Output& output : program_.outputs) {
      // The next tile mends what a step writes past this one, unless that was still to be read.
      const bool is_exact = rows && program_.row_steps[output.step].operation;
      const bool fits = whole_blocks || (has_room && (is_exact || !replaces_input(output, /*read_after=*/-1)));
      values_[output.value] = in_place_ && fits ? address(output, start) : home(output.value);
    }
    for (size_t position = 0; position < program_.body.size(); ++position) {
      if (const simd::RowStep* step = rows ? &program_.row_steps[position] : nullptr; step && step->operation) {
        step->operation(*step, values_, rows, rows == 1 ? count : program_.row);
      } else if (!program_.body[position].operation(program_.body[position], values_, count)) {
        return false;
      }
    }
    for (const Output& output : program_.outputs) {
      if (values_[output.value] != home(output.value)) continue;
      std::memcpy(address(output, start), home(output.value), count * output.item_size);
    }
    return true;
  }

  // Shortens a tile to rows that are evenly spaced in all inputs, or to a part of one row. Gives their number, which
  // is 0 if that part is too short for a RowStep.
  int64_t locate_rows(int64_t start, int64_t& count) {
    const int64_t row = program_.row, column = start % row, length = std::min(count, row - column);
    int64_t rows = length == row ? count / row : 1;
    for (const Input& input : program_.inputs) {
      if (!input.is_by_rows) continue;
      const int last = static_cast<int>(input.axes.size()) - 1;
      const Odometer place(input.axes.data(), last + 1, start);
      values_[input.value] = address(input, place.source);
      if (rows == 1) continue;
      rows = std::min(rows, input.axes[last].size == row ? input.axes[last - 1].size - place.index(last - 1)
                                                         : (input.axes[last].size - place.index(last)) / row);
    }
    count = rows * length;
    return length < program_.shortest_row ? 0 : rows;
  }

  char* home(int value) const { return scratch_ + program_.homes[value]; }

  char* address(const Input& input, int64_t item) const {
    char* data = input.preparation ? call_.shared_scratch + input.prepared_at : call_.at<char>(input.buffer);
    return data + item * input.item_size;
  }
  char* address(const Output& output, int64_t item) const {
    return call_.at<char>(output.buffer) + item * output.item_size;
  }

  // The length of a slice's rows, if tiles had better end with them, so that it need not be gathered.
  int64_t long_row() const {
    for (const Input& input : program_.inputs) {
      if (input.kind != Input::Kind::strided || input.is_by_rows || program_.can_fail) continue;
      const Axis& along = input.axes.back();
      if (along.source == 1 && along.size >= 12 * program_.block) return along.size;
    }
    return 0;
  }

  bool prepare(int64_t begin, int64_t end) {
    for (size_t value = 0; value < program_.homes.size(); ++value) values_[value] = home(value);
    for (const Scalar& scalar : program_.scalars) {
      repeat_scalar(call_.buffers[scalar.buffer], scalar.item_size, home(scalar.value));
    }
    for (const Input& input : program_.inputs) {
      if (input.kind != Input::Kind::periodic) continue;
      const int64_t count = std::min(end - begin, program_.tile + input.period);
      input.gather(input, address(input, 0), begin, count, false, home(input.value));
    }
    for (const simd::Step& step : program_.prologue) {
      if (!step.operation(step, values_, 1)) return false;
      repeat_scalar(values_[step.result], program_.item_sizes[step.result], values_[step.result]);
    }
    return true;
  }

  // Whether an output is the memory of an input that is read after this step.
  bool replaces_input(const Output& output, int read_after) const {
    return std::any_of(program_.inputs.begin(), program_.inputs.end(), [&](const Input& input) {
      return input.last_read > read_after && address(input, 0) == address(output, 0);
    });
  }

  bool can_write_in_place() const {
    return std::none_of(program_.outputs.begin(), program_.outputs.end(),
                        [&](const Output& output) { return replaces_input(output, output.step); });
  }

  void locate(const Input& input, int64_t start, int64_t count, bool whole_blocks, bool has_room) {
    void*& value = values_[input.value];
    if (input.kind == Input::Kind::dense) {
      value = has_room ? address(input, start)
                       : std::memcpy(home(input.value), address(input, start), count * input.item_size);
    } else if (input.kind == Input::Kind::periodic) {
      value = home(input.value) + (start - begin_) % input.period * input.item_size;
    } else {
      // Steps read whole blocks. What follows a row does no harm if it is in the buffer, and cannot be a zero divisor.
      value =
          input.gather(input, address(input, 0), start, count, whole_blocks || !program_.can_fail, home(input.value));
      if (!whole_blocks && value != home(input.value) && value > address(input, input.span - count - program_.block)) {
        value = std::memcpy(home(input.value), value, count * input.item_size);
      }
    }
  }

  const TileProgram& program_;
  const Call& call_;
  int thread_;
  char* scratch_;
  void** values_;
  int64_t begin_ = 0, end_ = 0;
  bool in_place_ = false;
};

void prepare_inputs(const TileProgram& program, const Call& call) {
  for (const Input& input : program.inputs) {
    if (!input.preparation) continue;
    void* const buffers[] = {call.buffers[input.buffer], call.shared_scratch + input.prepared_at};
    input.preparation->run(buffers, call.thread_scratch, call.threads);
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
      if (!input.preparation) continue;
      kernel.thread_scratch = std::max(kernel.thread_scratch, input.preparation->scratch_bytes(1));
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
    for (const TileProgram& program : programs) prepare_inputs(program, call);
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
