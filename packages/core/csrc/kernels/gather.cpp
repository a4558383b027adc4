// Reading and writing by index.
#include <atomic>
#include <cstring>

#include "kernels/dtype.h"
#include "kernels/float_format.h"
#include "kernels/indices.h"
#include "kernels/kernels.h"

namespace sporo {
namespace {

// How an update joins the item that it lands on. A NaN wins, and integers wrap.
struct Set {
  template <class T>
  static T of(T, T update) {
    return update;
  }
};
struct Add {
  template <class T>
  static T of(T old, T update) {
    return old + update;
  }
};
struct Multiply {
  template <class T>
  static T of(T old, T update) {
    return old * update;
  }
};
struct Larger {
  template <class T>
  static T of(T old, T update) {
    return ((update > old) | (update != update)) ? update : old;
  }
};
struct Smaller {
  template <class T>
  static T of(T old, T update) {
    return ((update < old) | (update != update)) ? update : old;
  }
};

// Calls `visit` with a value of the type that sets or adds items of this dtype, and with the joining.
template <class Visit>
auto with_set_or_add(const std::string& dtype, const std::string& operation, const Visit& visit) {
  if (operation == "set") return with_item_type(item_size_of(dtype), [&](auto item) { return visit(item, Set{}); });
  if (operation != "add") refuse("put: there is no operation '" + operation + "'");
  if (dtype == "float32") return visit(float{}, Add{});
  if (dtype == "float64") return visit(double{}, Add{});
  if (dtype == "int8" || dtype == "uint8") return visit(uint8_t{}, Add{});
  if (dtype == "int16" || dtype == "uint16") return visit(uint16_t{}, Add{});
  if (dtype == "int32" || dtype == "uint32") return visit(uint32_t{}, Add{});
  if (dtype == "int64" || dtype == "uint64") return visit(uint64_t{}, Add{});
  refuse("put: cannot add " + dtype + "; use float32, float64 or integers");
}

template <class Visit>
auto with_any_joining(const std::string& dtype, const std::string& operation, const Visit& visit) {
  const auto join = [&](auto item, auto wrapping) {
    return operation == "max"   ? visit(item, Larger{})
           : operation == "min" ? visit(item, Smaller{})
                                : visit(wrapping, Multiply{});
  };
  if (operation != "max" && operation != "min" && operation != "mul") return with_set_or_add(dtype, operation, visit);
  if (dtype == "float32") return join(float{}, float{});
  if (dtype == "float64") return join(double{}, double{});
  if (dtype == "int32") return join(int32_t{}, uint32_t{});
  if (dtype == "int64") return join(int64_t{}, uint64_t{});
  refuse("put: '" + operation + "' takes float32, float64, int32 or int64, not " + dtype);
}

// An index in [-size, size) as one in [0, size). Any other becomes at least `size`.
uint64_t wrapped(int64_t index, int64_t size) { return static_cast<uint64_t>(index) + (index < 0 ? size : 0); }

void wrap(const int64_t* in, int64_t count, int64_t size, int64_t* out) {
  for (int64_t i = 0; i < count; ++i) {
    const int64_t index = in[i];
    if (wrapped(index, size) >= static_cast<uint64_t>(size)) outside_range("index", index, -size, size);
    if (out) out[i] = wrapped(index, size);
  }
}

// `wrap` with no result. The loop has no branch, so that it runs in vectors.
void check(const int64_t* indices, int64_t count, int64_t size) {
  uint64_t signs = 0;  // of the distances from the two ends
  for (int64_t i = 0; i < count; ++i) {
    const uint64_t index = indices[i];
    signs |= (index + size) | (size - 1 - index);
  }
  if (signs >> 63) wrap(indices, count, size, nullptr);
}

// A put starts from x, unless it works in place.
void start_from_input(const Call& call, int64_t bytes) {
  const char* x = call.at<const char>(0);
  char* out = call.at<char>(3);
  if (out == x) return;
  call.parallel_for(bytes, 1 / 16.0,
                    [&](int64_t begin, int64_t end, int) { std::memmove(out + begin, x + begin, end - begin); });
}

// The columns that a thread owns in a put: as many as leave a strip for each thread.
int64_t strip_width(const Call& call, int64_t slabs, int64_t columns) {
  constexpr int64_t kMultiple = 64;
  return round_up(ceil_div(columns, ceil_div(call.threads, slabs)), kMultiple);
}

// Whole entries of an axis. These kernels work from a checked copy of the indices, which no other thread can change.

struct Entries {
  int64_t outer, size, inner, count;
  const int64_t* indices = nullptr;
  // Where single items come in long runs of consecutive indices, as in padding: where each starts, and the count.
  const int64_t* run_starts = nullptr;
  int64_t runs = 0;

  bool may_have_runs() const { return outer >= 8 && inner < 8; }

  void find_runs(int64_t* starts) {
    constexpr int64_t kShortest = 8;  // on average
    int64_t found = 0;
    for (int64_t i = 0; i < count; ++i) {
      starts[found] = i;
      found += i == 0 || indices[i] != indices[i - 1] + 1;
    }
    starts[found] = count;
    if (found * kShortest <= count * inner) run_starts = starts, runs = found;
  }

  // Calls visit(position in x, position among the picked items, length) for each run of some slabs.
  template <class Visit>
  void for_each_run(const Call& call, const Visit& visit) const {
    call.parallel_each(outer, 10 * runs + count * inner / 4.0, [&](int64_t slab, int) {
      for (const int64_t* start = run_starts; start < run_starts + runs; ++start) {
        visit((slab * size + indices[*start]) * inner, (slab * count + *start) * inner, (start[1] - *start) * inner);
      }
    });
  }
};

Kernel entries_kernel(const std::vector<Slot>& inputs, Slot output, Entries planned,
                      void (*run)(const Call&, const Entries&)) {
  Kernel kernel(inputs, {output});
  kernel.can_fail = true;
  kernel.shared_scratch = slot_of<int64_t>({1 + planned.may_have_runs(), planned.count + 1}).bytes;
  kernel.body = [=](const Call& call) {
    Entries entries = planned;
    int64_t* indices = call.shared<int64_t>();
    wrap(call.at<const int64_t>(1), entries.count, entries.size, indices);
    if (!output.bytes) return;
    entries.indices = indices;
    if (entries.may_have_runs()) entries.find_runs(indices + entries.count);
    run(call, entries);
  };
  return kernel;
}

template <class T>
void take(const Call& call, const Entries& entries) {
  const T* x = call.at<const T>(0);
  T* out = call.at<T>(2);
  const auto move = [=](int64_t from, int64_t to, int64_t length) {
    length == 1 ? void(out[to] = x[from]) : void(std::memcpy(out + to, x + from, length * sizeof(T)));
  };
  if (entries.runs) return entries.for_each_run(call, move);
  const int64_t count = entries.count, inner = entries.inner, slab_size = entries.size * inner;
  call.parallel_for(entries.outer * count, 2 + inner * sizeof(T) / 16.0, [&](int64_t begin, int64_t end, int) {
    const int64_t* indices = entries.indices;
    for (int64_t slab = begin / count, first = begin % count; slab * count < end; ++slab, first = 0) {
      const int64_t last = std::min(count, end - slab * count);
      if (inner == 1) {
        const T* from = x + slab * slab_size;
        T* to = out + slab * count;
#pragma GCC unroll 4
        for (int64_t i = first; i < last; ++i) to[i] = from[indices[i]];
      } else {
        for (int64_t i = first; i < last; ++i)
          move(slab * slab_size + indices[i] * inner, (slab * count + i) * inner, inner);
      }
    }
  });
}

// Threads that own bands of long rows share no cache lines. That is quicker, if the updates fall evenly on the bands.
bool suits_bands(const Call& call, const Entries& entries, int64_t height) {
  constexpr int kMostBands = 64, kLongRow = 64;
  if (call.threads == 1 || call.threads > kMostBands || entries.outer > 1 || entries.inner < kLongRow) return false;
  int64_t loads[kMostBands] = {};
  for (int64_t i = 0; i < entries.count; ++i) ++loads[entries.indices[i] / height];
  const int64_t most = *std::max_element(loads, loads + kMostBands);
  return entries.count >= height && most * call.threads <= 1.25 * entries.count;
}

// Each thread owns a band of rows or some columns of some slabs, so the updates of one item stay in order.
template <class T, class Join>
void put(const Call& call, const Entries& entries) {
  const int64_t size = entries.size, inner = entries.inner, count = entries.count;
  const T *x = call.at<const T>(0), *updates = call.at<const T>(2);
  T* out = call.at<T>(3);
  const auto join = [=](int64_t to, int64_t from, int64_t length) {
    if (std::is_same_v<Join, Set> && length > 16)
      return void(std::memmove(out + to, updates + from, length * sizeof(T)));
    T* target = out + to;
    const T* source = updates + from;
    for (int64_t j = 0; j < length; ++j) target[j] = Join::of(target[j], source[j]);
  };
  if (const int64_t height = ceil_div(size, call.threads); suits_bands(call, entries, height)) {
    return call.parallel_each(ceil_div(size, height), count * inner / 4.0 / call.threads, [&](int64_t band, int) {
      const int64_t top = band * height, bottom = std::min(size, top + height);
      if (out != x) std::memmove(out + top * inner, x + top * inner, (bottom - top) * inner * sizeof(T));
      for (int64_t i = 0; i < count; ++i) {
        if (const int64_t row = entries.indices[i]; row >= top && row < bottom) join(row * inner, i * inner, inner);
      }
    });
  }
  start_from_input(call, entries.outer * size * inner * sizeof(T));
  if (entries.runs) return entries.for_each_run(call, join);
  const int64_t width = strip_width(call, entries.outer, inner), strips = ceil_div(inner, width);
  call.parallel_each(entries.outer * strips, count * (2 + std::min(inner, width) / 4.0), [&](int64_t task, int) {
    const int64_t slab = task / strips, column = task % strips * width, length = std::min(width, inner - column);
    const int64_t *indices = entries.indices, to = slab * size * inner + column, from = slab * count * inner + column;
    if (inner == 1) {
      T* target = out + to;
      const T* source = updates + from;
      for (int64_t i = 0, end = count; i < end; ++i) target[indices[i]] = Join::of(target[indices[i]], source[i]);
    } else {
      for (int64_t i = 0; i < count; ++i) join(to + indices[i] * inner, from + i * inner, length);
    }
  });
}

// The updates of each entry are found by sorting, so only the entries that they reach are widened, and rounded once.
Kernel plan_add_halves(const FloatFormat& format, int64_t outer, int64_t size, int64_t inner, int64_t count) {
  struct Update {
    int64_t entry, turn;
    bool operator<(const Update& other) const { return entry != other.entry ? entry < other.entry : turn < other.turn; }
  };
  constexpr int64_t kWidth = 1024;
  const Slot x = format.slot({outer, size, inner});
  Kernel kernel({x, slot_of<int64_t>({count}), format.slot({outer, count, inner})}, {x});
  kernel.can_fail = true;
  const Part<int64_t> indices(kernel.shared_scratch, {count});
  const Part<Update> sorted(kernel.shared_scratch, {count});
  const simd::Step add{
      find_operation(simd::routines().arithmetic, "add", DType::float32)->operation, 0, {0, 1}, {1, 1}};
  kernel.body = [=](const Call& call) {
    int64_t* entries = indices.in(call.shared_scratch);
    Update* updates = sorted.in(call.shared_scratch);
    wrap(call.at<const int64_t>(1), count, size, entries);
    if (!x.bytes) return;
    for (int64_t turn = 0; turn < count; ++turn) updates[turn] = {entries[turn], turn};
    std::sort(updates, updates + count);
    start_from_input(call, x.bytes);
    call.parallel_each(outer * count, 40 + inner / 2.0, [&](int64_t task, int) {
      const int64_t slab = task / count, first = task % count, entry = updates[first].entry;
      if (first && updates[first - 1].entry == entry) return;  // the first update of an entry brings the others
      alignas(64) float totals[kWidth], room[kWidth];
      void* const values[] = {totals, room};
      for (int64_t column = 0; column < inner; column += kWidth) {
        const int64_t width = std::min(kWidth, inner - column);
        const Piece target{(slab * size + entry) * inner + column, 1, width, width};
        format.read(call.buffers[3], target, totals);
        for (int64_t i = first; i < count && updates[i].entry == entry; ++i) {
          const uint16_t* soon =
              call.at<uint16_t>(2) + (slab * count + updates[std::min(i + 2, count - 1)].turn) * inner;
          for (int64_t j = 0; j < width; j += 32) __builtin_prefetch(soon + column + j);
          format.read(call.buffers[2], {(slab * count + updates[i].turn) * inner + column, 1, width, width}, room);
          add.operation(add, values, width);
        }
        format.write(call.buffers[3], target, totals);
      }
    });
  };
  return kernel;
}

// One element for each index. An index is checked as it is used, so that no copy of them is needed.

// In each Axis, the source is x, and the target is the index with the items that it picks or puts.
struct Along {
  int64_t size, stride;  // of x's indexed axis
  int64_t count, slabs = 1;
  std::vector<Axis> outer{};
  Axis across{1, 0, 0}, along{};  // the indexed axis is `along` if it is the last, and otherwise `across`
  bool is_last = false;
};

Along describe_along(const Ints& shape, const Ints& strides, int64_t axis, const Ints& index_shape) {
  const int64_t rank = shape.size();
  require(axis >= 0 && axis < rank && index_shape.size() == shape.size(), "the index must have x's axes");
  for (int64_t i = 0; i < rank; ++i) require(i == axis || index_shape[i] <= shape[i], "the index must fit into x");
  require(span_of(shape, strides) == product(shape), "x must be dense");
  Along walk{shape[axis], strides[axis], product(index_shape)};
  if (walk.count == 0) return walk;
  const Ints steps = dense_strides(index_shape);
  Ints others = index_shape;
  others[axis] = 1;
  walk.outer = merge_axes(zip_axes(others, strides, steps));
  walk.along = {index_shape[axis], 0, steps[axis]};
  walk.is_last = steps[axis] == 1 && index_shape[axis] > 1;
  if (!walk.is_last) {
    walk.across = walk.along;
    walk.along = walk.outer.back();
    walk.outer.pop_back();
  }
  for (const Axis& each : walk.outer) walk.slabs *= each.size;
  return walk;
}

// Calls visit(position in x, position of the index) for each index. Threads take blocks of `height` by `width`.
template <class Visit>
void for_each_index(const Call& call, const Along& walk, int64_t height, int64_t width, const Visit visit) {
  const int64_t columns = ceil_div(walk.along.size, width), blocks = ceil_div(walk.across.size, height) * columns;
  const double cycles = 3.0 * std::min(height, walk.across.size) * std::min(width, walk.along.size);
  std::atomic<bool> failed{false};
  call.parallel_for(walk.slabs * blocks, cycles, [&](int64_t begin, int64_t end, int) {
    const int64_t* indices = call.at<const int64_t>(1);
    const Axis across = walk.across, along = walk.along;
    const uint64_t size = walk.size, stride = walk.stride;
    const Visit local = visit;  // a store cannot be taken to change what this copy holds
    const auto line = [&](int64_t at, int64_t origin, int64_t length, int64_t step, int64_t spacing)
        __attribute__((always_inline)) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < length; ++i) {
        uint64_t index = indices[at + i];
        if (__builtin_expect(index >= size, false) && (index += size) >= size) return false;
        local(origin + i * step + index * spacing, at + i);
      }
      return true;
    };
    Odometer slab(walk.outer.data(), static_cast<int>(walk.outer.size()), begin / blocks);
    int64_t top = begin % blocks / columns * height, left = begin % columns * width;
    for (; begin < end; ++begin) {
      const int64_t bottom = std::min(top + height, across.size), length = std::min(width, along.size - left);
      for (int64_t row = top; row < bottom; ++row) {
        const int64_t at = slab.target + row * across.target + left, origin = slab.source + left * along.source;
        const bool is_inside = along.source == 0 && stride == 1 ? line(at, origin, length, 0, 1)
                                                                : line(at, origin, length, along.source, stride);
        if (!is_inside) return void(failed = true);
      }
      if ((left += width) < along.size) continue;
      left = 0;
      if ((top += height) < across.size) continue;
      top = 0;
      slab.advance();
    }
  });
  if (!failed) return;
  wrap(call.at<const int64_t>(1), walk.count, walk.size, nullptr);
  throw std::out_of_range("another thread changed the indices while they were in use");
}

template <class T>
void take_along(const Call& call, const Along& walk) {
  constexpr int64_t kBlock = 1 << 14;
  const T* x = call.at<const T>(0);
  T* out = call.at<T>(2);
  const int64_t width = std::min(walk.along.size, kBlock), height = ceil_div(kBlock, width);
  for_each_index(call, walk, height, width, [=](int64_t from, int64_t to) { out[to] = x[from]; });
}

template <class T, class Join>
void put_along(const Call& call, const Along& walk, int64_t step) {
  const T* updates = call.at<const T>(2);
  T* out = call.at<T>(3);
  const int64_t width = walk.is_last ? walk.along.size : strip_width(call, walk.slabs, walk.along.size);
  for_each_index(call, walk, walk.across.size, width,
                 [=](int64_t to, int64_t from) { out[to] = Join::of(out[to], updates[from * step]); });
}

}  // namespace

Kernel plan_wrap_index(int64_t count, int64_t size) {
  require(size >= 0, "wrap_index: the size must not be negative");
  Kernel kernel({slot_of<int64_t>({count})}, {slot_of<int64_t>({count})});
  kernel.can_fail = true;
  kernel.body = [=](const Call& call) { wrap(call.at<const int64_t>(0), count, size, call.at<int64_t>(1)); };
  return kernel;
}

Kernel plan_check_index(int64_t count, int64_t size, const std::string& noun) {
  require(size >= 0, "check_index: the size must not be negative");
  Kernel kernel({slot_of<int64_t>({count})}, {slot_of<int64_t>({count})});
  kernel.can_fail = true;
  kernel.body = [=](const Call& call) {
    const int64_t* in = call.at<const int64_t>(0);
    int64_t* out = call.at<int64_t>(1);
    uint64_t signs = 0;  // as in `check`
    for (int64_t i = 0, end = count, last = size - 1; i < end; ++i) {
      const uint64_t index = out[i] = in[i];
      signs |= index | (last - index);
    }
    for (int64_t i = 0; signs >> 63 && i < count; ++i) {
      if (out[i] < 0 || out[i] >= size) outside_range(noun.c_str(), out[i], 0, size);
    }
  };
  return kernel;
}

Kernel plan_take(int64_t item_size, int64_t outer, int64_t size, int64_t inner, int64_t count) {
  const auto run = with_item_type(item_size, [](auto item) { return &take<decltype(item)>; });
  return entries_kernel({slot_of(item_size, {outer, size, inner}), slot_of<int64_t>({count})},
                        slot_of(item_size, {outer, count, inner}), {outer, size, inner, count}, run);
}

Kernel plan_put(const std::string& dtype, const std::string& operation, int64_t outer, int64_t size, int64_t inner,
                int64_t count) {
  if (operation == "add" && (dtype == "float16" || dtype == "bfloat16")) {
    return plan_add_halves(FloatFormat(dtype), outer, size, inner, count);
  }
  const auto run =
      with_any_joining(dtype, operation, [](auto item, auto join) { return &put<decltype(item), decltype(join)>; });
  const int64_t item_size = item_size_of(dtype);
  const Slot x = slot_of(item_size, {outer, size, inner});
  return entries_kernel({x, slot_of<int64_t>({count}), slot_of(item_size, {outer, count, inner})}, x,
                        {outer, size, inner, count}, run);
}

Kernel plan_take_along(int64_t item_size, const Ints& shape, const Ints& strides, int64_t axis,
                       const Ints& index_shape) {
  const auto run = with_item_type(item_size, [](auto item) { return &take_along<decltype(item)>; });
  const Along walk = describe_along(shape, strides, axis, index_shape);
  Kernel kernel({slot_of(item_size, shape), slot_of<int64_t>(index_shape)}, {slot_of(item_size, index_shape)});
  kernel.can_fail = true;
  if (walk.count) kernel.body = [=](const Call& call) { run(call, walk); };
  return kernel;
}

Kernel plan_put_along(const std::string& dtype, const std::string& operation, const Ints& shape, const Ints& strides,
                      int64_t axis, const Ints& index_shape, bool has_one_update) {
  const auto run = with_any_joining(dtype, operation,
                                    [](auto item, auto join) { return &put_along<decltype(item), decltype(join)>; });
  const Along walk = describe_along(shape, strides, axis, index_shape);
  const int64_t item_size = item_size_of(dtype);
  const Slot x = slot_of(item_size, shape), updates = slot_of(item_size, has_one_update ? Ints{} : index_shape);
  Kernel kernel({x, slot_of<int64_t>(index_shape), updates}, {x});
  kernel.can_fail = true;
  kernel.body = [=](const Call& call) {
    if (call.buffers[0] == call.buffers[3]) check(call.at<const int64_t>(1), walk.count, walk.size);
    start_from_input(call, x.bytes);
    if (walk.count) run(call, walk, !has_one_update);
  };
  return kernel;
}

}  // namespace sporo
