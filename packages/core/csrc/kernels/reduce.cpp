#include <cstring>

#include "kernels/dtype.h"
#include "kernels/kernels.h"
#include "simd/dispatch.h"

namespace sporo {
namespace {

using simd::Reduction;

constexpr int64_t kPieceItems = 16384, kFewestRows = 128;

// Turns (outer, size, inner) into (outer, pieces, inner), by reducing `piece` rows at a time.
struct Pass {
  int64_t outer, size, inner, piece;
  Part<char> target;  // unless it is the last pass

  int64_t pieces() const { return ceil_div(size, piece); }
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

// The longest reduced group goes first. It is cut into pieces by its shape alone, which gives the threads work and
// keeps every chain of additions short.
std::vector<Pass> plan_passes(std::vector<Group> groups) {
  std::vector<Pass> passes;
  for (;;) {
    Group* longest = nullptr;
    for (Group& group : groups) {
      if (group.reduced && group.size > (longest ? longest->size : 1)) longest = &group;
    }
    if (!longest) return passes;
    Pass pass{1, longest->size, 1, 0, {}};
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
        operation_(from == to ? nullptr : simd::routines().conversion(from, to)) {}

  explicit operator bool() const { return operation_; }

  // Rows that are `stride` items apart become dense.
  void operator()(const void* in, int64_t rows, int64_t columns, int64_t stride, void* out) const {
    if (stride == columns) columns *= rows, rows = 1;
    for (int64_t row = 0; row < rows; ++row) {
      void* const values[] = {static_cast<char*>(const_cast<void*>(in)) + row * stride * from_size,
                              static_cast<char*>(out) + row * columns * to_size};
      operation_({operation_, 1, {0}, {1}}, values, columns);
    }
  }

  int64_t from_size, to_size;

 private:
  simd::Operation operation_;
};

// Runs one pass. Only the first one widens its items, and only the last one narrows its results.
class PassRunner {
 public:
  PassRunner(Kernel& kernel, const Pass& pass, simd::Reducer reducer, Converter widen, Converter narrow)
      : pass_(pass),
        reducer_(reducer),
        widen_(widen),
        narrow_(narrow),
        width_(std::min(pass.inner, even_part(pass.inner, simd::kMaxReducedColumns / 2, 16))),
        most_repeats_(widen || narrow ? ceil_div(kPieceItems / 4, pass.piece * width_) : pass.outer),
        items_(kernel.thread_scratch, {widen ? most_repeats_ : 0, pass.piece, width_, widen.to_size}),
        results_(kernel.thread_scratch, {narrow ? most_repeats_ : 0, width_, widen.to_size}) {}

  void operator()(const Call& call, const char* in, char* out) const {
    const int64_t pieces = pass_.pieces(), inner = pass_.inner, strips = ceil_div(inner, width_);
    const int64_t slab = pass_.size * inner;
    const double cycles = 10 + 0.4 * pass_.piece * width_;
    call.parallel_for(pass_.outer * pieces * strips, cycles, [&](int64_t begin, int64_t end, int thread) {
      for (int64_t task = begin, repeats; task < end; task += repeats) {
        const int64_t result = task / strips, column = task % strips * width_, row = result % pieces * pass_.piece;
        repeats = pieces == 1 && strips == 1 ? std::min(most_repeats_, end - task) : 1;
        reduce({in + (result / pieces * slab + row * inner + column) * widen_.from_size,
                out + (result * inner + column) * narrow_.to_size, std::min(pass_.piece, pass_.size - row),
                std::min(width_, inner - column), inner, repeats, slab},
               call.local<char>(thread));
      }
    });
  }

 private:
  void reduce(const simd::Columns& job, char* scratch) const {
    simd::Columns wide = job;
    if (widen_) {
      widen_(job.in, job.repeats * job.size, job.columns, job.row_stride, items_.in(scratch));
      wide.in = items_.in(scratch), wide.row_stride = job.columns;
    }
    if (narrow_) wide.out = results_.in(scratch);
    reducer_(wide);
    if (narrow_) narrow_(wide.out, job.repeats, job.columns, job.columns, job.out);
  }

  Pass pass_;
  simd::Reducer reducer_;
  Converter widen_, narrow_;
  int64_t width_, most_repeats_;
  Part<char> items_, results_;
};

// Gives every result the value of an empty reduction.
auto filling(int64_t count, DType type, int identity) {
  const Converter from_integer(DType::int64, info(type).computed_as), narrow(info(type).computed_as, type);
  int64_t item = identity, wide = identity;
  if (from_integer) from_integer(&item, 1, 1, 1, &wide);
  if (item = wide; narrow) narrow(&wide, 1, 1, 1, &item);
  return [=](const Call& call) {
    for (int64_t i = 0; i < count; ++i) std::memcpy(call.at<char>(1) + i * narrow.to_size, &item, narrow.to_size);
  };
}

template <class T, bool kMax>
void arg_reduce(const Call& call, const Converter& widen, int64_t outer, int64_t size, int64_t inner) {
  constexpr int64_t kWidth = 64, kBlock = 1024;  // columns that are searched together, and items that are widened
  const int64_t strips = ceil_div(inner, kWidth);
  call.parallel_each(outer * strips, 2.0 * size * std::min(inner, kWidth), [&](int64_t task, int) {
    const int64_t slab = task / strips, column = task % strips * kWidth, width = std::min(kWidth, inner - column);
    const int64_t most_rows = widen ? kBlock / width : size, stride = widen ? width : inner;
    T block[kBlock], best[kWidth];
    int64_t where[kWidth];
    for (int64_t first = 0; first < size; first += most_rows) {
      const char* items = call.at<const char>(0) + ((slab * size + first) * inner + column) * widen.from_size;
      const int64_t rows = std::min(most_rows, size - first);
      if (widen) widen(items, rows, width, inner, block);
      const T* in = widen ? block : reinterpret_cast<const T*>(items);
      for (int64_t j = 0; first == 0 && j < width; ++j) best[j] = in[j], where[j] = 0;
      for (int64_t i = 0; i < rows; ++i) {
        for (int64_t j = 0; j < width; ++j) {
          const T x = in[i * stride + j];
          if (!(kMax ? x <= best[j] : x >= best[j]) && best[j] == best[j]) best[j] = x, where[j] = first + i;
        }
      }
    }
    std::copy_n(where, width, call.at<int64_t>(1) + slab * inner + column);
  });
}

template <class T>
auto arg_reducer(bool max) {
  return max ? arg_reduce<T, true> : arg_reduce<T, false>;
}

}  // namespace

Kernel plan_reduce(const std::string& operation, const std::string& dtype, const Ints& shape, const Ints& axes,
                   bool stays_wide) {
  const Reduction kind = parse_reduction(operation);
  const bool is_extreme = kind == Reduction::max || kind == Reduction::min;
  const DType type = parse_dtype(dtype);
  const DType wide = type == DType::boolean && is_extreme && !stays_wide ? type : info(type).computed_as;
  const DType result = stays_wide ? wide : type;
  const Slot input = slot_of(info(type).item_size, shape);
  const std::vector<Group> groups = group_axes(shape, axes);
  int64_t count = 1;
  for (const Group& group : groups) count *= group.reduced ? 1 : group.size;

  Kernel kernel({input}, {slot_of(info(result).item_size, {count})});
  if (count == 0) return kernel;
  if (input.bytes == 0) {
    if (is_extreme && type != DType::boolean)
      refuse("reduce: an empty axis of " + to_text(shape) + " has no " + operation);
    kernel.body = filling(count, result, kind == Reduction::prod || kind == Reduction::min);
    return kernel;
  }

  std::vector<Pass> passes = plan_passes(groups);
  if (passes.empty()) passes.push_back({1, 1, count, 1, {}});
  std::vector<PassRunner> runners;
  for (Pass& pass : passes) {
    const bool is_first = &pass == &passes.front(), is_last = &pass == &passes.back();
    if (!is_last) pass.target = {kernel.shared_scratch, {pass.outer, pass.pieces(), pass.inner, info(wide).item_size}};
    runners.emplace_back(kernel, pass, simd::routines().reducer(kind, wide), Converter(is_first ? type : wide, wide),
                         Converter(wide, is_last ? result : wide));
  }
  kernel.body = [=](const Call& call) {
    const char* in = call.at<const char>(0);
    for (size_t i = 0; i < passes.size(); ++i) {
      char* out = i + 1 == passes.size() ? call.at<char>(1) : passes[i].target.in(call.shared_scratch);
      runners[i](call, in, out);
      in = out;
    }
  };
  return kernel;
}

Kernel plan_arg_reduce(const std::string& operation, const std::string& dtype, int64_t outer, int64_t size,
                       int64_t inner) {
  const DType type = parse_dtype(dtype), wide = info(type).computed_as;
  if (operation != "max" && operation != "min") refuse("arg_reduce: there is no " + operation + " of " + dtype);
  Kernel kernel({slot_of(info(type).item_size, {outer, size, inner})}, {slot_of<int64_t>({outer, inner})});
  if (kernel.has_empty_outputs()) return kernel;
  if (size == 0) refuse("arg_reduce: an empty axis has no " + operation);
  const bool max = operation == "max";
  const auto search = wide == DType::float32   ? arg_reducer<float>(max)
                      : wide == DType::float64 ? arg_reducer<double>(max)
                                               : arg_reducer<int64_t>(max);
  const Converter widen(type, wide);
  kernel.body = [=](const Call& call) { search(call, widen, outer, size, inner); };
  return kernel;
}

}  // namespace sporo
