// A kernel decides everything from shapes, then runs on bare pointers: no Python and no allocation.
#pragma once

#include <algorithm>
#include <functional>
#include <stdexcept>

#include "runtime/allocator.h"
#include "runtime/shape.h"
#include "runtime/thread_pool.h"

namespace sporo {

struct DivisionByZero : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// What a kernel needs of one buffer.
struct Slot {
  int64_t bytes = 0, alignment = 1;

  void include(const Slot& other) {
    bytes = std::max(bytes, other.bytes);
    alignment = std::max(alignment, other.alignment);
  }
};

Slot slot_of(int64_t item_size, const Ints& shape);

template <class T>
Slot slot_of(const Ints& shape) {
  return slot_of(sizeof(T), shape);
}

// One run of a kernel: its buffers, its scratch memory and its threads.
struct Call {
  void* const* buffers;
  char *shared_scratch, *thread_scratch;
  int64_t thread_scratch_bytes;
  int threads;

  // For a body that another one runs.
  Call with_buffers(void* const* others) const {
    return {others, shared_scratch, thread_scratch, thread_scratch_bytes, threads};
  }

  template <class T>
  T* at(size_t position) const {
    return static_cast<T*>(buffers[position]);
  }
  template <class T>
  T* shared() const {
    return reinterpret_cast<T*>(shared_scratch);
  }
  template <class T>
  T* local(int thread) const {
    return reinterpret_cast<T*>(thread_scratch + thread * thread_scratch_bytes);
  }

  // Calls body(begin, end, thread) on ranges that cover [0, count). The ranges depend on the thread count, so the
  // result must not depend on them. `cycles_each` is a rough cost, which keeps small jobs on the calling thread.
  template <class Body>
  void parallel_for(int64_t count, double cycles_each, const Body& body) const {
    constexpr double kCyclesPerTask = 6000;
    constexpr int64_t kTasksPerThread = 16;
    if (count <= 0) return;
    const double worthwhile = std::min<double>(count * cycles_each / kCyclesPerTask, threads * kTasksPerThread);
    const int64_t tasks = std::min(count, static_cast<int64_t>(worthwhile));
    if (threads == 1 || tasks < 2) return body(int64_t{0}, count, 0);
    const int64_t each = count / tasks, extra = count % tasks;
    const auto run = [&](int64_t task, int thread) {
      const int64_t begin = task * each + std::min(task, extra);
      body(begin, begin + each + (task < extra), thread);
    };
    const auto forward = [](const void* context, int64_t task, int thread) {
      (*static_cast<const decltype(run)*>(context))(task, thread);
    };
    run_tasks({tasks, threads, forward, &run});
  }

  // Calls body(index, thread) for each index in [0, count).
  template <class Body>
  void parallel_each(int64_t count, double cycles_each, const Body& body) const {
    parallel_for(count, cycles_each, [&](int64_t begin, int64_t end, int thread) {
      for (int64_t index = begin; index < end; ++index) body(index, thread);
    });
  }
};

struct Kernel {
  std::vector<Slot> slots;  // the inputs, then the outputs
  size_t input_count;
  int64_t shared_scratch = 0, thread_scratch = 0;  // bytes
  bool can_fail = false;
  bool is_unbounded = false;              // small buffers do not mean that it ends soon
  std::function<void(const Call&)> body;  // none if there is nothing to do; only the calling thread may throw

  Kernel(const std::vector<Slot>& inputs, const std::vector<Slot>& outputs);

  size_t add_input(Slot slot);  // after the other inputs; returns its position
  bool has_empty_outputs() const;
  // For a body that never runs at the same time as this kernel's own.
  void share_scratch(const Kernel& other) {
    shared_scratch = std::max(shared_scratch, other.shared_scratch);
    thread_scratch = std::max(thread_scratch, other.thread_scratch);
  }
  int64_t scratch_bytes(int threads) const {
    return round_up(shared_scratch, kAlignment) + threads * round_up(thread_scratch, kAlignment);
  }
  void run(void* const* buffers, char* scratch, int threads) const {
    if (!body) return;
    body({buffers, scratch, scratch + round_up(shared_scratch, kAlignment), round_up(thread_scratch, kAlignment),
          threads});
  }
};

// Divides one thread's scratch memory, or the shared one, into aligned arrays while planning.
template <class T>
struct Part {
  int64_t offset = 0;

  Part() = default;
  Part(int64_t& scratch_bytes, const Ints& shape) : offset(round_up(scratch_bytes, kAlignment)) {
    scratch_bytes = offset + slot_of<T>(shape).bytes;
    require(scratch_bytes <= kMaxSize / 1024, "these sizes need too much working memory");
  }
  T* in(char* scratch) const { return reinterpret_cast<T*>(scratch + offset); }
};

}  // namespace sporo
