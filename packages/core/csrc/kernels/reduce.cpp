#include <cstring>

#include "kernels/dtype.h"
#include "kernels/kernels.h"
#include "kernels/strided_operand.h"
#include "simd/dispatch.h"

namespace sporo {
namespace {

using simd::Reduction;

constexpr int64_t kPieceItems = simd::kMaxReducedRows, kFewestRows = 128;

// Turns (outer, size, inner) into (outer, pieces, inner), by reducing `piece` rows at a time.
struct Pass {
  int64_t outer, size, inner, piece;

  int64_t pieces() const { return ceil_div(size, piece); }
  int64_t results() const { return outer * pieces() * inner; }
};

struct Group {
  int64_t size;
  bool reduced;
};

Reduction parse_reduction(const std::string& name) {
  if (name == "sum") return Reduction::sum;
  if (name == "prod") return Reduction::prod;
  if (name == "max") return Reduction::max;
  if (name == "min") return Reduction::min;
  refuse("reduce: the operation must be sum, prod, max or min, not '" + name + "'");
}

simd::Term parse_term(const std::string& name) {
  if (name == "square") return simd::Term::square;
  if (name == "magnitude") return simd::Term::magnitude;
  if (name == "exponential") return simd::Term::exponential;
  if (name == "number") return simd::Term::number;
  refuse("sum_terms: the term must be square, magnitude, exponential or number, not '" + name + "'");
}

// Neighbouring axes that are both kept or both reduced count as one.
std::vector<Group> group_axes(const Ints& shape, const Ints& axes) {
  std::vector<Group> groups;
  size_t found = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const bool reduced = std::find(axes.begin(), axes.end(), static_cast<int64_t>(axis)) != axes.end();
    found += reduced;
    if (shape[axis] == 1) continue;
    if (groups.empty() || groups.back().reduced != reduced) groups.push_back({1, reduced});
    groups.back().size *= shape[axis];
  }
  if (found != axes.size()) refuse("reduce: " + to_text(axes) + " are not distinct axes of " + to_text(shape));
  return groups;
}

int64_t count_results(const std::vector<Group>& groups) {
  int64_t count = 1;
  for (const Group& group : groups) count *= group.reduced ? 1 : group.size;
  return count;
}

// The longest reduced group goes first. It is cut into pieces by its shape alone, which gives the threads work and
// keeps every chain of additions short.
std::vector<Pass> plan_passes(std::vector<Group> groups) {
  std::vector<Pass> passes;
  for (;;) {
    Group* longest = nullptr;
    for (Group& group : groups) {
      if (group.reduced && group.size > (longest ? longest->size : 1)) longest = &group;
    }
    if (!longest && passes.empty()) passes.push_back({1, 1, count_results(groups), 1});
    if (!longest) return passes;
    Pass pass{1, longest->size, 1, 0};
    for (const Group& group : groups) {
      if (&group != longest) (&group < longest ? pass.outer : pass.inner) *= group.size;
    }
    pass.piece = even_part(pass.size, std::max(kFewestRows, kPieceItems / pass.inner));
    longest->size = pass.pieces();
    passes.push_back(pass);
  }
}

// Narrow items are converted a block at a time, so that no wide copy of them all is ever made.
class Converter {
 public:
  Converter(DType from, DType to)
      : from_size(info(from).item_size),
        to_size(info(to).item_size),
        first_(from == to ? nullptr : simd::routines().conversion(from, to)) {
    if (from == to || first_) return;
    first_ = simd::routines().conversion(from, DType::int64), second_ = simd::routines().conversion(DType::int64, to);
  }

  explicit operator bool() const { return first_; }

  // Rows that are `stride` items apart become dense.
  void operator()(const void* in, int64_t rows, int64_t columns, int64_t stride, void* out) const {
    if (stride == columns) columns *= rows, rows = 1;
    for (int64_t row = 0; row < rows; ++row) {
      convert(static_cast<const char*>(in) + row * stride * from_size, columns,
              static_cast<char*>(out) + row * columns * to_size);
    }
  }

  int64_t from_size, to_size;

 private:
  static void apply(simd::Operation operation, const void* in, int64_t count, void* out) {
    void* const values[] = {const_cast<void*>(in), out};
    operation({operation, 1, {0}, {1}}, values, count);
  }

  void convert(const char* in, int64_t count, char* out) const {
    if (!second_) return apply(first_, in, count, out);
    constexpr int64_t kBlock = 512;
    for (int64_t done = 0, integers[kBlock]; done < count; done += kBlock) {
      apply(first_, in + done * from_size, std::min(kBlock, count - done), integers);
      apply(second_, integers, std::min(kBlock, count - done), out + done * to_size);
    }
  }

  simd::Operation first_, second_ = nullptr;  // small integers become floats by way of int64
};

// What a pass does to each block, in this order. Only the first pass widens its items and takes terms of them, and
// only the last one narrows its results.
struct Stages {
  Converter widen;
  simd::TermWriter write_terms;
  simd::Reducer reduce;
  Converter narrow;
};

struct Operands {
  const char *in, *centres;
  char* out;
  int64_t* positions;
};

class PassRunner {
 public:
  PassRunner(Kernel& kernel, const Pass& pass, const Stages& stages, const std::optional<StridedOperand>& part)
      : pass_(pass),
        stages_(stages),
        part_(part),
        width_(std::min(pass.inner, even_part(pass.inner, simd::kMaxReducedColumns / (is_staged() ? 4 : 1), 64))),
        most_repeats_(is_staged() || stages.narrow ? repeats_in_scratch() : pass.outer),
        items_(kernel.thread_scratch, {stages.widen ? most_repeats_ : 0, pass.piece, width_, stages.widen.to_size}),
        terms_(kernel.thread_scratch, {stages.write_terms ? most_repeats_ * pass.piece * width_ + simd::kBlockBytes : 0,
                                       stages.widen.to_size}),
        results_(kernel.thread_scratch, {stages.narrow ? most_repeats_ : 0, width_, stages.narrow.from_size}) {
    if (!part) return;
    rows_ = part->walk(pass.inner), repeats_ = part->walk(pass.size * pass.inner);
    copy_ = {kernel.thread_scratch,
             {repeats_in_scratch() * pass.piece * width_ + simd::kBlockBytes, stages.widen.from_size}};
  }

  void operator()(const Call& call, const Operands& operands) const {
    const int64_t pieces = pass_.pieces(), inner = pass_.inner, strips = ceil_div(inner, width_);
    const int64_t slab = pass_.size * inner;
    const double cycles = 10 + 0.4 * pass_.piece * width_;
    call.parallel_for(pass_.outer * pieces * strips, cycles, [&](int64_t begin, int64_t end, int thread) {
      for (int64_t task = begin, repeats; task < end; task += repeats) {
        const int64_t result = task / strips, column = task % strips * width_, row = result % pieces * pass_.piece;
        const int64_t target = result * inner + column, centre = result / pieces * inner + column;
        const int64_t first = result / pieces * slab + row * inner + column;
        simd::Columns job{nullptr,
                          operands.out + target * stages_.narrow.to_size,
                          std::min(pass_.piece, pass_.size - row),
                          std::min(width_, inner - column),
                          inner,
                          pieces == 1 && strips == 1 ? std::min(most_repeats_, end - task) : 1,
                          slab,
                          operands.positions ? operands.positions + target : nullptr};
        find_items(operands.in, first, job, call.local<char>(thread));
        reduce(job, operands.centres ? operands.centres + centre * stages_.widen.to_size : nullptr,
               call.local<char>(thread));
        repeats = job.repeats;
      }
    });
  }

 private:
  bool is_staged() const { return stages_.widen || stages_.write_terms; }
  int64_t repeats_in_scratch() const { return ceil_div(kPieceItems / 4, pass_.piece * width_); }

  // A block of a part is read where it lies, or else from a copy. Either way its sums round as those of a dense operand
  // do, so narrow rows must touch exactly where they would there. The job may be left with fewer repeats.
  void find_items(const char* in, int64_t first, simd::Columns& job, char* scratch) const {
    constexpr int64_t kFewItems = 256;  // which are not worth a job of their own
    const int64_t item_size = stages_.widen.from_size;
    if (!part_) return void(job.in = in + first * item_size);
    if (simd::Columns found = job; part_->locate(in, first, rows_, repeats_, found)) {
      const bool rounds_alike =
          job.columns >= simd::kNarrowColumns || (found.row_stride == job.columns) == (job.row_stride == job.columns);
      if (rounds_alike && (found.repeats == job.repeats || found.repeats * job.size * job.columns >= kFewItems))
        return void(job = found);
    }
    char* copy = copy_.in(scratch);
    job.in = copy, job.row_stride = width_, job.repeats = std::min(job.repeats, repeats_in_scratch());
    if (width_ == pass_.inner) return part_->copy(in, first, job.repeats * job.size * width_, copy);
    for (int64_t row = 0; row < job.size; ++row) {
      part_->copy(in, first + row * pass_.inner, job.columns, copy + row * width_ * item_size);
    }
  }

  void reduce(simd::Columns job, const char* centres, char* scratch) const {
    void* const results = job.out;
    const int64_t slab = job.size * job.columns;
    if (stages_.widen) {
      const int64_t together = job.repeat_stride == job.size * job.row_stride ? job.repeats : 1;
      for (int64_t repeat = 0; repeat < job.repeats; repeat += together) {
        stages_.widen(static_cast<const char*>(job.in) + repeat * job.repeat_stride * stages_.widen.from_size,
                      together * job.size, job.columns, job.row_stride,
                      items_.in(scratch) + repeat * slab * stages_.widen.to_size);
      }
      job.in = items_.in(scratch), job.row_stride = job.columns, job.repeat_stride = slab;
    }
    if (stages_.write_terms) {
      job.out = terms_.in(scratch);
      stages_.write_terms(job, centres);
      job.in = job.out, job.row_stride = job.columns, job.repeat_stride = slab;
    }
    job.out = stages_.narrow ? results_.in(scratch) : results;
    stages_.reduce(job);
    if (stages_.narrow) stages_.narrow(job.out, job.repeats, job.columns, job.columns, results);
  }

  Pass pass_;
  Stages stages_;
  std::optional<StridedOperand> part_;
  StridedOperand::Walk rows_{}, repeats_{};
  int64_t width_, most_repeats_;
  Part<char> items_, terms_, results_, copy_;
};

// Items of the type `from` are reduced as `wide` ones, and the results have the type `to`.
struct Method {
  Reduction kind;
  DType from, wide, to;
  std::optional<simd::Term> term = {};
  bool has_centres = false, locates = false;

  Stages stages(bool is_first, bool is_last) const {
    const simd::Routines& routines = simd::routines();
    const simd::TermWriter write_terms = is_first && has_centres ? routines.term_writer(*term, wide) : nullptr;
    const auto reducer_of = [&](DType type) {
      if (locates) return routines.locator(kind, type);
      return is_first && term && !has_centres ? routines.term_reducer(*term, type) : routines.reducer(kind, type, wide);
    };
    const DType given = is_first ? from : wide, read = !write_terms && reducer_of(given) ? given : wide;
    return {{given, read}, write_terms, reducer_of(read), {wide, is_last ? to : wide}};
  }
};

// All the passes of a reduction. Each but the last leaves its results in the shared scratch.
class Passes {
 public:
  Passes(Kernel& kernel, const std::vector<Group>& groups, const Method& method, const Placement& placement)
      : passes_(plan_passes(groups)) {
    std::optional<StridedOperand> part;
    if (const Pass& first = passes_.front(); placement) {
      kernel.slots[0] =
          part.emplace(*placement, info(method.from).item_size, first.outer * first.size * first.inner).slot();
    }
    for (const Pass& pass : passes_) {
      const bool is_last = &pass == &passes_.back();
      runners_.emplace_back(kernel, pass, method.stages(&pass == &passes_.front(), is_last), part);
      part.reset();
      const int64_t kept = is_last ? 0 : pass.results();
      results_.emplace_back(kernel.shared_scratch, Ints{kept, info(method.wide).item_size});
      positions_.emplace_back(kernel.shared_scratch, Ints{method.locates ? kept : 0});
    }
  }

  void operator()(const Call& call, const Operands& whole) const {
    Operands step = whole;
    for (size_t i = 0; i + 1 < passes_.size(); ++i) {
      step.out = results_[i].in(call.shared_scratch);
      if (whole.positions) step.positions = positions_[i].in(call.shared_scratch);
      runners_[i](call, step);
      step.in = step.out;
    }
    runners_.back()(call, {step.in, whole.centres, whole.out, whole.positions});
    for (size_t i = passes_.size() - 1; whole.positions && i-- > 0;) refine(call, i, whole.positions);
  }

 private:
  // From the pieces of a pass that hold the extremes, to the positions among its rows.
  void refine(const Call& call, size_t index, int64_t* positions) const {
    const Pass& pass = passes_[index];
    const int64_t* within = positions_[index].in(call.shared_scratch);
    for (int64_t slab = 0; slab < pass.outer; ++slab, positions += pass.inner, within += pass.pieces() * pass.inner) {
      for (int64_t j = 0; j < pass.inner; ++j) {
        positions[j] = positions[j] * pass.piece + within[positions[j] * pass.inner + j];
      }
    }
  }

  std::vector<Pass> passes_;
  std::vector<PassRunner> runners_;
  std::vector<Part<char>> results_;
  std::vector<Part<int64_t>> positions_;
};

// Gives every result the value of an empty reduction.
auto filling(size_t output, int64_t count, DType type, int identity) {
  const Converter from_integer(DType::int64, info(type).computed_as), narrow(info(type).computed_as, type);
  int64_t item = identity, wide = identity;
  if (from_integer) from_integer(&item, 1, 1, 1, &wide);
  if (item = wide; narrow) narrow(&wide, 1, 1, 1, &item);
  return [=](const Call& call) {
    for (int64_t i = 0; i < count; ++i) std::memcpy(call.at<char>(output) + i * narrow.to_size, &item, narrow.to_size);
  };
}

}  // namespace

Kernel plan_reduce(const std::string& operation, const std::string& dtype, const Ints& shape, const Ints& axes,
                   bool stays_wide, const Placement& part) {
  const Reduction kind = parse_reduction(operation);
  const bool is_extreme = kind == Reduction::max || kind == Reduction::min;
  const DType type = parse_dtype(dtype), result = stays_wide ? info(type).computed_as : type;
  const DType wide = is_extreme && simd::routines().reducer(kind, type, type) ? type : info(type).computed_as;
  const Slot input = slot_of(info(type).item_size, shape);
  const std::vector<Group> groups = group_axes(shape, axes);
  const int64_t count = count_results(groups);

  Kernel kernel({input}, {slot_of(info(result).item_size, {count})});
  if (count == 0) return kernel;
  if (input.bytes == 0) {
    if (is_extreme && type != DType::boolean)
      refuse("reduce: an empty axis of " + to_text(shape) + " has no " + operation);
    kernel.body = filling(1, count, result, kind == Reduction::prod || kind == Reduction::min);
    return kernel;
  }
  const Passes passes(kernel, groups, {kind, type, wide, result}, part);
  kernel.body = [=](const Call& call) { passes(call, {call.at<char>(0), nullptr, call.at<char>(1), nullptr}); };
  return kernel;
}

Kernel plan_sum_terms(const std::string& term, const std::string& dtype, const Ints& shape, const Ints& axes,
                      bool has_centres, const Placement& part) {
  const DType type = parse_dtype(dtype), wide = type == DType::float64 ? type : DType::float32;
  const simd::Term kind = parse_term(term);
  require(kind == simd::Term::square || has_centres == (kind == simd::Term::exponential),
          "sum_terms: exponentials need centres, and only squares may have them too");
  const Slot input = slot_of(info(type).item_size, shape);
  const std::vector<Group> groups = group_axes(shape, axes);
  const int64_t count = count_results(groups);
  const auto runs = std::count_if(groups.begin(), groups.end(), [](Group group) { return group.reduced; });
  require(!has_centres || runs <= 1, "sum_terms: with centres, the axes must be neighbours");

  const Slot results = slot_of(info(wide).item_size, {count});
  Kernel kernel({input}, {results});
  if (has_centres) kernel.add_input(results);
  const size_t output = kernel.input_count;
  if (input.bytes == 0) {
    kernel.body = filling(output, count, wide, 0);
    return kernel;
  }
  const Passes passes(kernel, groups, {Reduction::sum, type, wide, wide, kind, has_centres}, part);
  kernel.body = [=](const Call& call) {
    passes(call, {call.at<char>(0), has_centres ? call.at<char>(1) : nullptr, call.at<char>(output), nullptr});
  };
  return kernel;
}

Kernel plan_arg_reduce(const std::string& operation, const std::string& dtype, int64_t outer, int64_t size,
                       int64_t inner, bool gives_values, const Placement& part) {
  const DType type = parse_dtype(dtype);
  if (operation != "max" && operation != "min") refuse("arg_reduce: there is no " + operation + " of " + dtype);
  const Slot values = slot_of(info(type).item_size, {outer, inner}), positions = slot_of<int64_t>({outer, inner});
  Kernel kernel({slot_of(info(type).item_size, {outer, size, inner})},
                gives_values ? std::vector<Slot>{values, positions} : std::vector<Slot>{positions});
  if (kernel.has_empty_outputs()) return kernel;
  if (size == 0) refuse("arg_reduce: an empty axis has no " + operation);
  const Reduction kind = parse_reduction(operation);
  const DType wide = simd::routines().locator(kind, type) ? type : info(type).computed_as;
  const Passes passes(kernel, {{outer, false}, {size, true}, {inner, false}}, {kind, type, wide, type, {}, false, true},
                      part);
  const Part<char> unwanted(kernel.shared_scratch, {gives_values ? 0 : values.bytes});
  kernel.body = [=](const Call& call) {
    char* out = gives_values ? call.at<char>(1) : unwanted.in(call.shared_scratch);
    passes(call, {call.at<char>(0), nullptr, out, call.at<int64_t>(1 + gives_values)});
  };
  return kernel;
}

}  // namespace sporo
