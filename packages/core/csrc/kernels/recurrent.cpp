// One direction of a recurrent layer over a whole sequence, and the way back through it.
#include "kernels/kernels.h"
#include "kernels/panels.h"
#include "simd/dispatch.h"

namespace sporo {
namespace {

using simd::Cell;

constexpr int64_t kUnits = 64;  // that a step finishes together, while their sums are in the first-level cache
constexpr int64_t kMostRows = 48;

enum Operand { kX, kInputWeight, kInputBias, kHiddenWeight, kHiddenBias, kLengths, kFirstH, kFirstC, kOperandCount };

Cell parse_cell(const std::string& name) {
  if (name == "lstm") return Cell::lstm;
  if (name == "gru") return Cell::gru;
  if (name != "tanh" && name != "relu")
    refuse("a cell is \"lstm\", \"gru\", \"tanh\" or \"relu\", not \"" + name + "\"");
  return name == "tanh" ? Cell::tanh : Cell::relu;
}

// Some units of some sequences.
struct Block {
  int64_t row, rows, unit, units;
};

// What both passes share: the sizes, the packed hidden weight and the division of the work.
class Layer {
 public:
  Layer(const std::string& cell, const SequenceShape& shape, bool reverse, bool is_coarse)
      : cell_(parse_cell(cell)), reverse_(reverse), is_coarse_(is_coarse) {
    std::tie(steps_, batch_, inputs_, hidden_) = shape;
    require(steps_ > 0 && batch_ > 0 && hidden_ > 0, "recurrence: the steps, batch and hidden size must be positive");
    gates_ = cell_ == Cell::lstm ? 4 : cell_ == Cell::gru ? 3 : 1;
    width_ = product({gates_, hidden_});
    unit_blocks_ = ceil_div(hidden_, kUnits);
    // Shorts would need a check and a second packed weight, which a step's small product cannot pay for.
    in_pairs_ = is_coarse && routines_.pairs.multiply && hidden_ >= 32;
    length_ = in_pairs_ ? ceil_div(hidden_, 2) : hidden_;
  }

 protected:
  Slot each_step(int64_t width) const { return slot_of<float>({steps_, batch_, width}); }
  Slot h_slot() const { return slot_of<float>({batch_, hidden_}); }
  Slot c_slot() const { return slot_of<float>({batch_, cell_ == Cell::lstm ? hidden_ : 0}); }
  Slot kept_slot() const { return each_step(gates_ > 1 ? hidden_ : 0); }

  std::vector<Slot> operand_slots() const {
    const Slot bias = slot_of<float>({width_});
    return {each_step(inputs_),
            slot_of<float>({width_, inputs_}),
            bias,
            slot_of<float>({width_, hidden_}),
            bias,
            slot_of<int64_t>({batch_}),
            h_slot(),
            c_slot()};
  }

  void reserve_weights(Kernel& kernel) {
    packed_ = {kernel.shared_scratch, {unit_blocks_, gates_, length_, kUnits}};
    if (in_pairs_) words_ = {kernel.thread_scratch, {std::max(kUnits, kMostRows), length_}};
  }

  int64_t time_of(int64_t turn) const { return reverse_ ? steps_ - 1 - turn : turn; }

  // Each gate's square matrix, in pieces of kUnits columns.
  void pack_weights(const Call& call, bool transposed) const {
    call.parallel_each(unit_blocks_ * gates_, hidden_ * kUnits / 2.0, [&](int64_t index, int thread) {
      const int64_t unit = index / gates_ * kUnits, gate = index % gates_;
      const float* square = call.at<const float>(kHiddenWeight) + gate * hidden_ * hidden_;
      const int64_t units = std::min(kUnits, hidden_ - unit);
      const simd::Matrix lines = as_words(
          call, thread,
          transposed ? simd::Matrix{square + unit * hidden_, hidden_, 1} : simd::Matrix{square + unit, 1, hidden_},
          units);
      panels().pack(routines_, {lines.data, lines.column_stride, lines.row_stride}, length_, units,
                    weights(call, unit, gate));
    });
  }

  // Some rows of `hidden_` items as the micro-kernel takes them. Pairs last until the thread's next call.
  simd::Matrix as_words(const Call& call, int thread, simd::Matrix items, int64_t rows) const {
    if (!in_pairs_) return items;
    float* words = words_.in(call.local<char>(thread));
    simd::LineBlock block{};
    block.in = items.data, block.type = DType::float32, block.lines = rows, block.depth = hidden_, block.words = words;
    block.is_across = items.column_stride > 1, block.stride = std::max(items.row_stride, items.column_stride);
    block.word_stride = block.is_across ? rows : length_;
    routines_.pairs.make(block);
    return block.is_across ? simd::Matrix{words, 1, rows} : simd::Matrix{words, length_, 1};
  }

  simd::Upcoming units_of(const Call& call, int buffer, int64_t time, const Block& block) const {
    const float* first = call.at<const float>(buffer) + (time * batch_ + block.row) * hidden_ + block.unit;
    return {first, nullptr, hidden_, block.rows, block.units};
  }

  // Multiplies by one piece. `product` brings C and what to do with the sums.
  void multiply(const Call& call, const Block& block, int64_t gate, simd::Matrix words, simd::Product product) const {
    const simd::Segment whole{0, 0};
    const simd::Epilogue epilogue = product.epilogue;
    const int64_t depth = even_part(length_, kMaxDepth);
    product.a = words.data, product.a_row_stride = words.row_stride;
    product.rows = block.rows, product.columns = block.units, product.a_step = 1;
    product.segments = &whole, product.segment_count = 1;
    panels().use_in(product, weights(call, block.unit, gate));
    for (int64_t k = 0; k < length_; k += depth) {
      if (k) product.a += depth, product.b += depth * product.b_row_stride, product.accumulate = true;
      product.length = std::min(depth, length_ - k);
      product.epilogue = k + depth < length_ ? simd::Epilogue{} : epilogue;
      (in_pairs_ ? routines_.pairs : routines_.floats).multiply(product);
    }
  }

  // Calls body(turn, block, thread) so that a sequence's turn begins after its last one has ended. Sequences do not
  // depend on each other, so a thread can take some through all turns without waiting. If that would leave it too few
  // rows to pay for reading the whole weight, the threads share out the units of each turn instead.
  template <class Body>
  void run_turns(const Call& call, int64_t turns, const Body& body) const {
    constexpr int64_t kFewestRows = 12;
    constexpr double kCyclesWorthAWait = 20e3;
    const double cycles = product_cycles(routines_, batch_ + 4, hidden_, width_);
    const bool shares_units = batch_ < kFewestRows * call.threads && cycles > kCyclesWorthAWait && unit_blocks_ > 1;
    const int64_t fewest = ceil_div(batch_, kMostRows);
    const int64_t parts = shares_units ? std::max(fewest, std::min(call.threads / unit_blocks_, batch_ / 6))
                                       : std::min(batch_, round_up(fewest, call.threads));
    const auto block = [&](int64_t part, int64_t index) {
      const int64_t row = batch_ * part / parts, unit = index * kUnits;
      return Block{row, batch_ * (part + 1) / parts - row, unit, std::min(kUnits, hidden_ - unit)};
    };
    // Every other turn goes through the weight backwards, and so starts with what is still in the cache.
    if (!shares_units) {
      return call.parallel_each(parts, cycles * turns / parts, [&](int64_t part, int thread) {
        for (int64_t turn = 0; turn < turns; ++turn) {
          for (int64_t i = 0; i < unit_blocks_; ++i)
            body(turn, block(part, turn % 2 ? unit_blocks_ - 1 - i : i), thread);
        }
      });
    }
    for (int64_t turn = 0, tasks = parts * unit_blocks_; turn < turns; ++turn) {
      call.parallel_each(tasks, cycles / tasks,
                         [&](int64_t task, int thread) { body(turn, block(task % parts, task / parts), thread); });
    }
  }

  const simd::Routines& routines_ = simd::routines();
  Cell cell_;
  bool reverse_, is_coarse_;
  int64_t steps_, batch_, inputs_, hidden_, gates_, width_, unit_blocks_;

 private:
  Panels panels() const { return {routines_, length_, kUnits}; }
  float* weights(const Call& call, int64_t unit, int64_t gate) const {
    return packed_.in(call.shared_scratch) + (unit * gates_ + gate * kUnits) * length_;
  }

  bool in_pairs_;
  int64_t length_;  // of a row of `hidden_` items, in words
  Part<float> packed_, words_;
};

class Forward : Layer {
 public:
  using Layer::Layer;

  Kernel plan() {
    Kernel kernel(operand_slots(),
                  {each_step(hidden_), h_slot(), c_slot(), each_step(hidden_), each_step(width_), kept_slot()});
    const Kernel project = plan_matmul({}, steps_ * batch_, inputs_, width_, {inputs_, 1}, {1, inputs_},
                                       {true, {}, false, {}}, "float32", is_coarse_);
    reserve_weights(kernel);
    sums_ = {kernel.thread_scratch, {kMostRows, gates_, kUnits}};
    kernel.share_scratch(project);
    kernel.body = [*this, project](const Call& call) {
      void* const operands[] = {call.buffers[kX], call.buffers[kInputWeight], call.buffers[kInputBias],
                                call.buffers[kGates]};
      project.body(call.with_buffers(operands));
      run(call);
    };
    return kernel;
  }

 private:
  enum { kOutput = kOperandCount, kLastH, kLastC, kPrevious, kGates, kKept };

  void run(const Call& call) const {
    pack_weights(call, true);
    std::copy_n(call.at<const float>(kFirstH), batch_ * hidden_,
                call.at<float>(kPrevious) + time_of(0) * batch_ * hidden_);
    if (cell_ == Cell::lstm) std::copy_n(call.at<const float>(kFirstC), batch_ * hidden_, call.at<float>(kLastC));
    run_turns(call, steps_, [&](int64_t turn, const Block& block, int thread) { step(call, turn, block, thread); });
  }

  void step(const Call& call, int64_t turn, const Block& block, int thread) const {
    const int64_t time = time_of(turn), first = time * batch_ + block.row;
    float *sums = sums_.in(call.local<char>(thread)), *previous = call.at<float>(kPrevious);
    float* gates = call.at<float>(kGates) + first * width_ + block.unit;
    float* next = turn + 1 < steps_ ? previous + time_of(turn + 1) * batch_ * hidden_ : call.at<float>(kLastH);
    const simd::Matrix words = as_words(call, thread, {previous + first * hidden_, hidden_, 1}, block.rows);
    for (int64_t gate = 0; gate < gates_; ++gate) {
      simd::Product product{};
      product.c = sums + gate * kUnits, product.c_row_stride = gates_ * kUnits;
      product.epilogue.bias = call.at<const float>(kHiddenBias) + gate * hidden_ + block.unit;
      product.upcoming[0] = {gates + gate * hidden_, nullptr, width_, block.rows, block.units};
      if (gate < 2) product.upcoming[1] = units_of(call, gate ? kKept : kOutput, time, block);
      multiply(call, block, gate, words, product);
    }
    for (int64_t i = 0; i < block.rows; ++i, gates += width_, sums += gates_ * kUnits) {
      const int64_t item = (first + i) * hidden_ + block.unit, state = (block.row + i) * hidden_ + block.unit;
      float* output = call.at<float>(kOutput) + item;
      float* kept = gates_ > 1 ? call.at<float>(kKept) + item : nullptr;
      if (time < call.at<const int64_t>(kLengths)[block.row + i]) {
        float* c = cell_ == Cell::lstm ? call.at<float>(kLastC) + state : nullptr;
        routines_.step_cell(
            cell_, {block.units, hidden_, kUnits, sums, previous + item, gates, kept, c, output, next + state});
      } else {
        std::copy_n(previous + item, block.units, next + state);
        std::fill_n(output, block.units, 0.f);
        if (kept) std::fill_n(kept, block.units, 0.f);
      }
    }
  }

  Part<float> sums_;
};

// A turn takes the gradient through the hidden product of the step that it has just left, and then through the gates
// of the step before. That way it needs only its own units of the turn's results.
class Backward : Layer {
 public:
  using Layer::Layer;

  Kernel plan() {
    std::vector<Slot> inputs = operand_slots();
    inputs.insert(inputs.end(),
                  {each_step(hidden_), each_step(width_), kept_slot(), each_step(hidden_), h_slot(), c_slot()});
    Kernel kernel(inputs, {each_step(width_), each_step(cell_ == Cell::gru ? width_ : 0), h_slot(), c_slot()});
    reserve_weights(kernel);
    kernel.body = [*this](const Call& call) { run(call); };
    return kernel;
  }

 private:
  enum { kPrevious = kOperandCount, kGates, kKept, kOfOutput, kOfLastH, kOfLastC, kOfInput, kOfHidden, kOfH, kOfC };

  void run(const Call& call) const {
    pack_weights(call, false);
    std::copy_n(call.at<const float>(kOfLastH), batch_ * hidden_, call.at<float>(kOfH));
    if (cell_ == Cell::lstm) std::copy_n(call.at<const float>(kOfLastC), batch_ * hidden_, call.at<float>(kOfC));
    run_turns(call, steps_ + 1, [&](int64_t turn, const Block& block, int thread) {
      if (turn > 0) through_product(call, steps_ - turn, block, thread);
      if (turn < steps_) through_gates(call, time_of(steps_ - 1 - turn), block);
    });
  }

  float* of_hidden(const Call& call) const { return call.at<float>(cell_ == Cell::gru ? kOfHidden : kOfInput); }

  void through_product(const Call& call, int64_t forward_turn, const Block& block, int thread) const {
    for (int64_t gate = 0; gate < gates_; ++gate) {
      simd::Product product{};
      const float* grads = of_hidden(call) + (time_of(forward_turn) * batch_ + block.row) * width_ + gate * hidden_;
      product.c = call.at<float>(kOfH) + block.row * hidden_ + block.unit, product.c_row_stride = hidden_;
      product.accumulate = true;
      if (forward_turn > 0) {
        const int64_t soon = (time_of(forward_turn - 1) * batch_ + block.row) * width_ + gate * hidden_ + block.unit;
        product.upcoming[0] = {call.at<const float>(kGates) + soon, nullptr, width_, block.rows, block.units};
        const int others[] = {kOfOutput, kKept, kPrevious};
        if (gate < 2 || cell_ == Cell::gru)
          product.upcoming[1] = units_of(call, others[gate], time_of(forward_turn - 1), block);
      }
      multiply(call, block, gate, as_words(call, thread, {grads, width_, 1}, block.rows), product);
    }
  }

  void through_gates(const Call& call, int64_t time, const Block& block) const {
    for (int64_t row = block.row; row < block.row + block.rows; ++row) {
      const int64_t state = row * hidden_ + block.unit, item = time * batch_ * hidden_ + state;
      const int64_t wide = (time * batch_ + row) * width_ + block.unit;
      float *of_input = call.at<float>(kOfInput) + wide, *of_sums = of_hidden(call) + wide;
      if (time >= call.at<const int64_t>(kLengths)[row]) {
        for (int64_t gate = 0; gate < gates_; ++gate) {
          for (float* grads : {of_input, of_sums}) std::fill_n(grads + gate * hidden_, block.units, 0.f);
        }
        continue;
      }
      const float* kept = gates_ > 1 ? call.at<const float>(kKept) + item : nullptr;
      float* of_c = cell_ == Cell::lstm ? call.at<float>(kOfC) + state : nullptr;
      routines_.step_cell_grad(cell_, {block.units, hidden_, call.at<const float>(kGates) + wide, kept,
                                       call.at<const float>(kPrevious) + item, call.at<const float>(kOfOutput) + item,
                                       call.at<float>(kOfH) + state, of_c, of_input, of_sums});
    }
  }
};

}  // namespace

Kernel plan_recurrence(const std::string& cell, const SequenceShape& shape, bool reverse, bool is_coarse) {
  return Forward(cell, shape, reverse, is_coarse).plan();
}

Kernel plan_recurrence_grad(const std::string& cell, const SequenceShape& shape, bool reverse, bool is_coarse) {
  return Backward(cell, shape, reverse, is_coarse).plan();
}

}  // namespace sporo
