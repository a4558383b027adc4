#include "runtime/allocator.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <new>

#include "runtime/heap.h"
#include "runtime/machine.h"

namespace sporo {
namespace {

#ifdef SPORO_SANITIZE
constexpr bool kCaching = false;  // slack and reuse would hide bad accesses from the address sanitizer
#else
constexpr bool kCaching = true;
#endif

using Clock = std::chrono::steady_clock;

constexpr int64_t kLargeBytes = 128 << 10;  // from here on, a block comes from the Heap
constexpr int64_t kSpareSmallBytes = 4 << 20, kMostSmallBytes = 32 << 20, kAlwaysCachedBytes = 64 << 20;
constexpr auto kSweepInterval = std::chrono::seconds(5);
constexpr int kClassesPerDoubling = 16;

struct SizeClass {
  int index;
  int64_t bytes;
};

// Multiples of the alignment up to 2 KiB, then sixteen sizes for each doubling: at most 6% slack.
SizeClass size_class(int64_t bytes) {
  if (!kCaching) return {0, std::max<int64_t>(bytes, 1)};
  const int64_t last = std::max<int64_t>(bytes, 1) - 1;
  const int shift = 59 - __builtin_clzll(last | 1024);
  const int64_t units = last >> shift;
  return {(shift - 6) * kClassesPerDoubling + static_cast<int>(units), (units + 1) << shift};
}

[[noreturn]] void out_of_memory(int64_t bytes, int64_t in_use) {
  constexpr double kGiB = 1 << 30;
  char message[200];
  std::snprintf(message, sizeof message, "cannot allocate %lld bytes (%.2f GiB); %.2f GiB of %.2f GiB are in use",
                static_cast<long long>(bytes), bytes / kGiB, in_use / kGiB, total_memory() / kGiB);
  throw OutOfMemory(message);
}

// A circular list, newest first.
struct Link {
  Link *next = this, *previous = this;

  bool empty() const { return next == this; }
  void push(Link& link) {
    link.next = next;
    link.previous = this;
    next = next->previous = &link;
  }
  void unlink() {
    next->previous = previous;
    previous->next = next;
  }
};

// A cached block holds its own record.
struct Block {
  Link by_size, by_age;
  int64_t bytes;
};
static_assert(sizeof(Block) <= kAlignment);

// posix_memalign would give malloc back a sliver beside each block. Small objects that live long settle in those, and
// keep freed blocks from joining. So a block keeps its slack, and the byte before it says how much that is.
void* new_block(int64_t bytes) {
  void* exact = nullptr;
  if (!kCaching) return posix_memalign(&exact, kAlignment, bytes) == 0 ? exact : nullptr;
  auto* const start = static_cast<uint8_t*>(std::malloc(bytes + kAlignment));
  if (!start) return nullptr;
  const uint8_t slack = kAlignment - reinterpret_cast<uintptr_t>(start) % kAlignment;
  start[slack - 1] = slack;
  return start + slack;
}

void free_block(void* block) {
  auto* const data = static_cast<uint8_t*>(block);
  std::free(kCaching ? data - data[-1] : data);
}

// Small blocks come from malloc, and wait in a list for their size.
class SmallBlocks {
 public:
  void* take(int64_t bytes) {
    const SizeClass size = size_class(bytes);
    Link& blocks = by_size_[size.index];
    if (!blocks.empty()) return remove(reinterpret_cast<Block*>(blocks.next));
    // Where sizes keep growing, as a decoder's do, the old blocks would never be used again. malloc can join them.
    shrink_to(std::max(free_bytes_ - 2 * size.bytes, kSpareSmallBytes));
    return new_block(size.bytes);
  }

  void put(void* data, int64_t bytes) {
    if (!kCaching) return free_block(data);
    const SizeClass size = size_class(bytes);
    Block* block = new (data) Block{{}, {}, size.bytes};
    by_size_[size.index].push(block->by_size);
    by_age_.push(block->by_age);
    free_bytes_ += size.bytes;
    shrink_to(kMostSmallBytes);
  }

  int64_t free_bytes() const { return free_bytes_; }
  void shrink_to(int64_t bytes) {
    while (free_bytes_ > bytes) free_block(remove(oldest()));
  }

 private:
  Block* oldest() const {
    return reinterpret_cast<Block*>(reinterpret_cast<char*>(by_age_.previous) - offsetof(Block, by_age));
  }

  Block* remove(Block* block) {
    block->by_size.unlink();
    block->by_age.unlink();
    free_bytes_ -= block->bytes;
    return block;
  }

  Link by_size_[16 * kClassesPerDoubling], by_age_;
  int64_t free_bytes_ = 0;
};

class Cache {
 public:
  std::mutex mutex;  // held around every use

  void* take(int64_t bytes) {
    if (bytes > total_memory_) out_of_memory(bytes, in_use_);
    void* data = try_to_take(bytes);
    if (!data) {
      empty();
      data = try_to_take(bytes);
    }
    if (!data) out_of_memory(bytes, in_use_);
    in_use_ += bytes;
    peak_ = std::max(peak_, in_use_);
    recent_peak_ = std::max(recent_peak_, in_use_);
    return data;
  }

  void put(void* data, int64_t bytes) {
    in_use_ -= bytes;
    if (is_large(bytes)) {
      heap_.put(static_cast<char*>(data), bytes);
      heap_.shrink_to(most_cached_);
    } else {
      small_.put(data, bytes);
    }
    if (is_large(bytes) || ++small_releases_ % 256 == 0) sweep();  // reading the clock is not free
  }

  void empty() {
    small_.shrink_to(0);
    heap_.shrink_to(0);
  }

  MemoryStats stats() const { return {in_use_, peak_, small_.free_bytes() + heap_.free_bytes()}; }
  void reset_peak() { peak_ = in_use_; }

 private:
  static bool is_large(int64_t bytes) { return kCaching && bytes >= kLargeBytes; }

  void* try_to_take(int64_t bytes) {
    if (!is_large(bytes)) return small_.take(bytes);
    if (void* data = heap_.reuse(bytes)) return data;
    // Ranges that nothing fits must not pile up: the process holds at most twice what it has needed at once.
    const int64_t needed = in_use_ + bytes;
    const int64_t budget = std::min(2 * std::max(peak_, needed), most_cached_);
    heap_.shrink_to(std::max(kAlwaysCachedBytes, budget - needed));
    return heap_.grow(bytes);
  }

  // After each interval, keeps at most twice what was needed at once during it.
  void sweep() {
    const Clock::time_point now = Clock::now();
    if (now < next_sweep_) return;
    heap_.shrink_to(2 * recent_peak_ - in_use_);
    recent_peak_ = in_use_;
    next_sweep_ = now + kSweepInterval;
  }

  const int64_t total_memory_ = total_memory();
  const int64_t most_cached_ = usable_memory() / 2;
  SmallBlocks small_;
  Heap heap_;
  int64_t in_use_ = 0, peak_ = 0, recent_peak_ = 0;
  uint64_t small_releases_ = 0;
  Clock::time_point next_sweep_;
};

// Never destroyed: buffers may outlive static destructors.
Cache& cache = *[] {
  pthread_atfork([] { cache.mutex.lock(); }, [] { cache.mutex.unlock(); }, [] { cache.mutex.unlock(); });
  return new Cache;
}();

}  // namespace

void* allocate(int64_t bytes) {
  const std::lock_guard lock(cache.mutex);
  return cache.take(bytes);
}

void release(void* data, int64_t bytes) noexcept {
  const std::lock_guard lock(cache.mutex);
  cache.put(data, bytes);
}

MemoryStats memory_stats() {
  const std::lock_guard lock(cache.mutex);
  return cache.stats();
}

void reset_peak_memory() {
  const std::lock_guard lock(cache.mutex);
  cache.reset_peak();
}

void empty_cache() {
  const std::lock_guard lock(cache.mutex);
  cache.empty();
}

}  // namespace sporo
