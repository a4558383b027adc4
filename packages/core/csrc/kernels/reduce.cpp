#include <cstring>

#include "kernels/dtype.h"
#include "kernels/kernels.h"
#include "simd/dispatch.h"

namespace sporo {
namespace {

using simd::Reduction;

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
  constexpr int64_t kPieceItems = 16384, kFewestRows = 128;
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

void run_pass(const Pass& pass, simd::Reducer reducer, int64_t item_size, const char* in, char* out, const Call& call) {
  const int64_t pieces = pass.pieces(), width = even_part(pass.inner, simd::kMaxReducedColumns / 2, 16);
  const int64_t strips = ceil_div(pass.inner, width), slab = pass.size * pass.inner;
  const double cycles = 10 + 0.4 * pass.piece * std::min(width, pass.inner);
  call.parallel_for(pass.outer * pieces * strips, cycles, [&](int64_t begin, int64_t end, int) {
    if (pieces == 1 && strips == 1) {
      return reducer({in + begin * slab * item_size, out + begin * pass.inner * item_size, pass.size, pass.inner,
                      pass.inner, end - begin, slab});
    }
    for (int64_t task = begin; task < end; ++task) {
      const int64_t result = task / strips, column = task % strips * width, row = result % pieces * pass.piece;
      reducer({in + (result / pieces * slab + row * pass.inner + column) * item_size,
               out + (result * pass.inner + column) * item_size, std::min(pass.piece, pass.size - row),
               std::min(width, pass.inner - column), pass.inner, 1, 0});
    }
  });
}

template <class T>
void fill(const Call& call, int64_t count, int value) {
  std::fill_n(call.at<T>(1), count, static_cast<T>(value));
}

template <class T, bool kMax>
void arg_reduce(const Call& call, int64_t outer, int64_t size, int64_t inner) {
  constexpr int64_t kWidth = 64;  // columns that are searched together
  const int64_t strips = ceil_div(inner, kWidth);
  call.parallel_each(outer * strips, 2.0 * size * std::min(inner, kWidth), [&](int64_t task, int) {
    const int64_t slab = task / strips, column = task % strips * kWidth, width = std::min(kWidth, inner - column);
    const T* in = call.at<const T>(0) + slab * size * inner + column;
    T best[kWidth];
    int64_t where[kWidth];
    for (int64_t j = 0; j < width; ++j) best[j] = in[j], where[j] = 0;
    for (int64_t i = 1; i < size; ++i) {
      for (int64_t j = 0; j < width; ++j) {
        const T x = in[i * inner + j];
        if (!(kMax ? x <= best[j] : x >= best[j]) && best[j] == best[j]) best[j] = x, where[j] = i;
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

Kernel plan_reduce(const std::string& operation, const std::string& dtype, const Ints& shape, const Ints& axes) {
  const Reduction kind = parse_reduction(operation);
  const DType type = parse_dtype(dtype);
  const simd::Reducer reducer = simd::routines().reducer(kind, type);
  if (!reducer) refuse("reduce: there is no " + operation + " of " + dtype);
  const int64_t item_size = info(type).item_size;
  const Slot input = slot_of(item_size, shape);
  const std::vector<Group> groups = group_axes(shape, axes);
  int64_t count = 1;
  for (const Group& group : groups) count *= group.reduced ? 1 : group.size;

  Kernel kernel({input}, {slot_of(item_size, {count})});
  if (count == 0) return kernel;
  if (input.bytes == 0) {
    const bool extreme = kind == Reduction::max || kind == Reduction::min;
    if (extreme && type != DType::boolean)
      refuse("reduce: an empty axis of " + to_text(shape) + " has no " + operation);
    const int identity = kind == Reduction::prod || kind == Reduction::min;
    const auto fill_with = type == DType::float32   ? fill<float>
                           : type == DType::float64 ? fill<double>
                           : type == DType::int64   ? fill<int64_t>
                                                    : fill<uint8_t>;
    kernel.body = [=](const Call& call) { fill_with(call, count, identity); };
    return kernel;
  }

  std::vector<Pass> passes = plan_passes(groups);
  for (size_t i = 0; i + 1 < passes.size(); ++i) {
    passes[i].target = {kernel.shared_scratch, {passes[i].outer, passes[i].pieces(), passes[i].inner, item_size}};
  }
  kernel.body = [=](const Call& call) {
    const char* in = call.at<const char>(0);
    if (passes.empty()) std::memmove(call.at<char>(1), in, input.bytes);
    for (const Pass& pass : passes) {
      char* out = &pass == &passes.back() ? call.at<char>(1) : pass.target.in(call.shared_scratch);
      run_pass(pass, reducer, item_size, in, out, call);
      in = out;
    }
  };
  return kernel;
}

Kernel plan_arg_reduce(const std::string& operation, const std::string& dtype, int64_t outer, int64_t size,
                       int64_t inner) {
  const DType type = parse_dtype(dtype);
  if ((operation != "max" && operation != "min") || info(type).computed_as != type) {
    refuse("arg_reduce: there is no " + operation + " of " + dtype);
  }
  Kernel kernel({slot_of(info(type).item_size, {outer, size, inner})}, {slot_of<int64_t>({outer, inner})});
  if (kernel.has_empty_outputs()) return kernel;
  if (size == 0) refuse("arg_reduce: an empty axis has no " + operation);
  const bool max = operation == "max";
  const auto search = type == DType::float32   ? arg_reducer<float>(max)
                      : type == DType::float64 ? arg_reducer<double>(max)
                                               : arg_reducer<int64_t>(max);
  kernel.body = [=](const Call& call) { search(call, outer, size, inner); };
  return kernel;
}

}  // namespace sporo
