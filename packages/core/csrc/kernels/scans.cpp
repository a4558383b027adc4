// Running results along the middle axis of (outer, size, inner). Each is a rule with a state, which one loop applies.
#include <cmath>
#include <limits>

#include "kernels/dtype.h"
#include "kernels/kernels.h"

namespace sporo {
namespace {

constexpr int64_t kStripWidth = 512;  // columns that run side by side

struct Extents {
  int64_t outer, size, inner;
  bool reverse;
};

// float32 would drift, and signed integers could not wrap.
template <class T>
using Total = std::conditional_t<std::is_floating_point_v<T>, double, T>;

// A rule's `step` takes the state, an item's offset and its position along the axis, and writes that item's result.
template <class T, bool kMultiplies, bool kLeavesOwnOut>
struct Accumulate {
  using State = Total<T>;
  static constexpr State kStart = kMultiplies ? 1 : -State{};  // -0, to keep the sign of a first zero
  const T* __restrict in;
  T* __restrict out;

  explicit Accumulate(const Call& call) : in(call.at<T>(0)), out(call.at<T>(1)) {}
  void step(State& total, int64_t at, int64_t) const {
    const State next = kMultiplies ? total * in[at] : total + in[at];
    out[at] = static_cast<T>(kLeavesOwnOut ? total : next);
    total = next;
  }
};

// Each result is its term, plus the result before it times that one's factor.
template <class T>
struct Carry {
  using State = double;
  static constexpr State kStart = 0;
  const T* __restrict factors, * __restrict terms;
  T* __restrict out;

  explicit Carry(const Call& call) : factors(call.at<T>(0)), terms(call.at<T>(1)), out(call.at<T>(2)) {}
  void step(State& carried, int64_t at, int64_t) const {
    const double y = terms[at] + carried;
    out[at] = static_cast<T>(y);
    carried = y * factors[at];
  }
};

// The sum of exponentials so far is exp(top) * (1 + rest).
template <class T>
struct LogSum {
  struct State {
    T top;
    double rest;
  };
  static constexpr State kStart{-std::numeric_limits<T>::infinity(), 0};
  const T* in;
  T* out;

  explicit LogSum(const Call& call) : in(call.at<T>(0)), out(call.at<T>(1)) {}
  void step(State& sum, int64_t at, int64_t) const {
    const T x = in[at];
    if (x > sum.top) {
      sum = {x, (1 + sum.rest) * std::exp(double{sum.top} - x)};  // in double, since these errors would add up
    } else {
      sum.rest += x == sum.top ? 1 : std::exp(x - sum.top);
    }
    // log1p is slow, and matters only near zero.
    out[at] = sum.top + (sum.rest < 1 ? std::log1p(static_cast<T>(sum.rest)) : std::log(static_cast<T>(1 + sum.rest)));
  }
};

// Of equal items the last wins, and a NaN beats every number.
template <class T, bool kMax>
struct Extreme {
  struct State {
    T best;
    int64_t position;
  };
  using Limits = std::numeric_limits<T>;
  static constexpr State kStart{
      Limits::has_infinity ? (kMax ? -Limits::infinity() : Limits::infinity()) : (kMax ? Limits::min() : Limits::max()),
      0};
  const T* __restrict in;
  T* __restrict out;
  int64_t* __restrict positions;

  explicit Extreme(const Call& call) : in(call.at<T>(0)), out(call.at<T>(1)), positions(call.at<int64_t>(2)) {}
  void step(State& state, int64_t at, int64_t position) const {
    const T x = in[at];
    if ((kMax ? x >= state.best : x <= state.best) || x != x) state = {x, position};
    out[at] = state.best, positions[at] = state.position;
  }
};

// Takes kCount lines along together, since each step must wait for the one before it in its line.
template <int kCount, class Rule>
void scan_lines(const Rule rule, const Extents extents, int64_t first) {
  typename Rule::State states[kCount];
  std::fill_n(states, kCount, Rule::kStart);
  const int64_t size = extents.size, step = extents.reverse ? -1 : 1;
  for (int64_t left = size, position = extents.reverse ? size - 1 : 0; left > 0; --left, position += step) {
    _Pragma("GCC unroll 2") for (int i = 0; i < kCount; ++i) {
      rule.step(states[i], (first + i) * size + position, position);
    }
  }
}

template <class Rule>
void scan_columns(const Rule rule, const Extents extents, int64_t start, int64_t columns) {
  typename Rule::State states[kStripWidth];
  std::fill_n(states, columns, Rule::kStart);
  for (int64_t i = 0; i < extents.size; ++i) {
    const int64_t position = extents.reverse ? extents.size - 1 - i : i, row = start + position * extents.inner;
    for (int64_t j = 0; j < columns; ++j) rule.step(states[j], row + j, position);
  }
}

template <class Rule>
void scan(const Call& call, const Extents& extents) {
  const Rule rule(call);
  if (extents.inner == 1) {
    return call.parallel_for(extents.outer, 3.0 * extents.size, [&](int64_t line, int64_t end, int) {
      // A reverse scan takes its lines from the last too, since the processor fetches ahead in one direction only.
      for (int64_t done = 0; line + done + 2 <= end; done += 2) {
        scan_lines<2>(rule, extents, extents.reverse ? end - done - 2 : line + done);
      }
      if ((end - line) % 2) scan_lines<1>(rule, extents, extents.reverse ? line : end - 1);
    });
  }
  const int64_t width = even_part(extents.inner, kStripWidth, 16), strips = ceil_div(extents.inner, width);
  call.parallel_each(extents.outer * strips, 1.0 * extents.size * width, [&](int64_t task, int) {
    const int64_t column = task % strips * width;
    scan_columns(rule, extents, task / strips * extents.size * extents.inner + column,
                 std::min(width, extents.inner - column));
  });
}

using Scan = void (*)(const Call&, const Extents&);

template <class T, class Wrapping = T>
Scan scan_named(const std::string& operation) {
  if (operation == "sum") return scan<Accumulate<Wrapping, false, false>>;
  if (operation == "prod") return scan<Accumulate<Wrapping, true, false>>;
  if (operation == "max") return scan<Extreme<T, true>>;
  if (operation == "min") return scan<Extreme<T, false>>;
  if constexpr (std::is_floating_point_v<T>) {
    if (operation == "prod_before") return scan<Accumulate<T, true, true>>;
    if (operation == "logsumexp") return scan<LogSum<T>>;
    if (operation == "carry") return scan<Carry<T>>;
  }
  return nullptr;
}

}  // namespace

Kernel plan_scan(const std::string& operation, const std::string& dtype, int64_t outer, int64_t size, int64_t inner,
                 bool reverse) {
  const Scan run = dtype == "float32"   ? scan_named<float>(operation)
                   : dtype == "float64" ? scan_named<double>(operation)
                   : dtype == "int32"   ? scan_named<int32_t, uint32_t>(operation)
                   : dtype == "int64"   ? scan_named<int64_t, uint64_t>(operation)
                                        : nullptr;
  if (!run) refuse("scan: there is no running " + operation + " of " + dtype);
  const Slot items = slot_of(item_size_of(dtype), {outer, size, inner});
  std::vector<Slot> inputs(operation == "carry" ? 2 : 1, items), outputs{items};
  if (operation == "max" || operation == "min") outputs.push_back(slot_of<int64_t>({outer, size, inner}));
  Kernel kernel(inputs, outputs);
  if (items.bytes) kernel.body = [=](const Call& call) { run(call, {outer, size, inner, reverse}); };
  return kernel;
}

}  // namespace sporo
