// Reading and writing by index.
#include <cstring>

#include "kernels/dtype.h"
#include "kernels/indices.h"
#include "kernels/kernels.h"

namespace sporo {
namespace {

struct Extents {
  int64_t outer, size, inner, count;
};

void wrap(const int64_t* in, int64_t count, int64_t size, int64_t* out) {
  for (int64_t i = 0; i < count; ++i) {
    const int64_t index = in[i];
    if (index < -size || index >= size) outside_range("index", index, -size, size);
    out[i] = index < 0 ? index + size : index;
  }
}

// The kernels work from a checked copy of the indices, which no other thread can change.
Kernel indexed_kernel(const std::vector<Slot>& inputs, Slot output, Extents extents,
                      void (*run)(const Call&, const Extents&)) {
  Kernel kernel(inputs, {output});
  kernel.can_fail = true;
  kernel.shared_scratch = slot_of<int64_t>({extents.count}).bytes;
  kernel.body = [=](const Call& call) {
    wrap(call.at<const int64_t>(1), extents.count, extents.size, call.shared<int64_t>());
    if (output.bytes) run(call, extents);
  };
  return kernel;
}

template <class T>
void take(const Call& call, const Extents& extents) {
  const int64_t count = extents.count, inner = extents.inner;
  call.parallel_for(extents.outer * count, 3 + inner * sizeof(T) / 16.0, [&](int64_t begin, int64_t end, int) {
    const int64_t* indices = call.shared<const int64_t>();
    const T* slab = call.at<const T>(0) + begin / count * extents.size * inner;
    T* out = call.at<T>(2);
    for (int64_t row = begin, i = begin % count; row < end; ++row) {
      if (inner == 1) {
        out[row] = slab[indices[i]];
      } else {
        std::memcpy(out + row * inner, slab + indices[i] * inner, inner * sizeof(T));
      }
      if (++i == count) i = 0, slab += extents.size * inner;
    }
  });
}

// Each thread owns some columns of some slabs, so the updates of one item stay in order.
template <class T, bool kAdd>
void put(const Call& call, const Extents& extents) {
  constexpr int64_t kWidth = 128;
  const int64_t size = extents.size, inner = extents.inner, count = extents.count, strips = ceil_div(inner, kWidth);
  const T* x = call.at<const T>(0);
  T* out = call.at<T>(3);
  if (out != x) {
    call.parallel_for(extents.outer * size * inner, sizeof(T) / 16.0, [&](int64_t begin, int64_t end, int) {
      std::memmove(out + begin, x + begin, (end - begin) * sizeof(T));
    });
  }
  call.parallel_each(extents.outer * strips, count * (3 + std::min(inner, kWidth) / 4.0), [&](int64_t task, int) {
    const int64_t slab = task / strips, column = task % strips * kWidth, width = std::min(kWidth, inner - column);
    const int64_t* indices = call.shared<const int64_t>();
    const T* updates = call.at<const T>(2);
    for (int64_t i = 0; i < count; ++i) {
      const T* update = updates + (slab * count + i) * inner + column;
      T* target = out + (slab * size + indices[i]) * inner + column;
      for (int64_t j = 0; j < width; ++j) {
        if constexpr (kAdd) {
          target[j] += update[j];
        } else {
          target[j] = update[j];
        }
      }
    }
  });
}

}  // namespace

Kernel plan_wrap_index(int64_t count, int64_t size) {
  require(size >= 0, "wrap_index: the size must not be negative");
  Kernel kernel({slot_of<int64_t>({count})}, {slot_of<int64_t>({count})});
  kernel.can_fail = true;
  kernel.body = [=](const Call& call) { wrap(call.at<const int64_t>(0), count, size, call.at<int64_t>(1)); };
  return kernel;
}

Kernel plan_check_index(int64_t count, int64_t size) {
  require(size >= 0, "check_index: the size must not be negative");
  Kernel kernel({slot_of<int64_t>({count})}, {slot_of<int64_t>({count})});
  kernel.can_fail = true;
  kernel.body = [=](const Call& call) {
    for (int64_t i = 0; i < count; ++i) {
      const int64_t index = call.at<const int64_t>(0)[i];
      if (index < 0 || index >= size) outside_range("index", index, 0, size);
      call.at<int64_t>(1)[i] = index;
    }
  };
  return kernel;
}

Kernel plan_take(int64_t item_size, int64_t outer, int64_t size, int64_t inner, int64_t count) {
  const auto run = with_item_type(item_size, [](auto item) { return &take<decltype(item)>; });
  return indexed_kernel({slot_of(item_size, {outer, size, inner}), slot_of<int64_t>({count})},
                        slot_of(item_size, {outer, count, inner}), {outer, size, inner, count}, run);
}

Kernel plan_put(const std::string& dtype, bool add, int64_t outer, int64_t size, int64_t inner, int64_t count) {
  const int64_t item_size = item_size_of(dtype);
  auto run = with_item_type(item_size, [](auto item) { return &put<decltype(item), false>; });
  if (add) {
    run = dtype == "float32"   ? put<float, true>
          : dtype == "float64" ? put<double, true>
          : dtype == "int64"   ? put<uint64_t, true>
                               : nullptr;
    if (!run) refuse("put: cannot add " + dtype + "; use float32, float64 or int64");
  }
  const Slot x = slot_of(item_size, {outer, size, inner});
  return indexed_kernel({x, slot_of<int64_t>({count}), slot_of(item_size, {outer, count, inner})}, x,
                        {outer, size, inner, count}, run);
}

}  // namespace sporo
