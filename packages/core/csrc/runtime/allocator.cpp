#include "runtime/allocator.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <new>

#include "runtime/machine.h"

namespace sporo {
namespace {

#ifdef SPORO_SANITIZE
constexpr bool kCaching = false;  // slack and reuse would hide bad accesses from the address sanitizer
#else
constexpr bool kCaching = true;
#endif

using Clock = std::chrono::steady_clock;

constexpr int64_t kMappedBytes = 128 << 10;  // from here on, freeing a block returns it to the system
constexpr int64_t kHugePageBytes = 2 << 20;
constexpr int64_t kAlwaysCachedBytes = 64 << 20;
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

void* take_from_system(int64_t bytes) {
  void* data = nullptr;
  if (!kCaching || bytes < kMappedBytes) return posix_memalign(&data, kAlignment, bytes) == 0 ? data : nullptr;
  // Only whole, aligned huge pages can be used, so a large block is cut out of a larger mapping.
  const int64_t slack = bytes >= kHugePageBytes ? kHugePageBytes : 0;
  data = mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) return nullptr;
  if (!slack) return data;
  const int64_t before = -reinterpret_cast<uintptr_t>(data) % kHugePageBytes;
  char* block = static_cast<char*>(data) + before;
  if (before) munmap(data, before);
  munmap(block + bytes, slack - before);
#ifdef MADV_HUGEPAGE
  madvise(block, bytes, MADV_HUGEPAGE);
#endif
  return block;
}

void give_to_system(void* data, int64_t bytes) {
  if (!kCaching || bytes < kMappedBytes) return std::free(data);
  munmap(data, bytes);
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
  int64_t bytes, sweep;
};
static_assert(sizeof(Block) <= kAlignment);

class Cache {
 public:
  std::mutex mutex;  // held around every use
  MemoryStats stats;

  void* take(int64_t bytes) {
    if (bytes > total_memory_) out_of_memory(bytes, stats.in_use);
    const SizeClass size = size_class(bytes);
    Link& blocks = by_size_[size.index];
    void* data = blocks.empty() ? take_new(size.bytes) : remove(reinterpret_cast<Block*>(blocks.next));
    if (!data) out_of_memory(bytes, stats.in_use);
    stats.in_use += bytes;
    stats.peak = std::max(stats.peak, stats.in_use);
    return data;
  }

  void put(void* data, int64_t bytes) {
    stats.in_use -= bytes;
    const SizeClass size = size_class(bytes);
    if (!kCaching || size.bytes > most_cached_) return give_to_system(data, size.bytes);
    Block* block = new (data) Block{{}, {}, size.bytes, sweep_};
    by_size_[size.index].push(block->by_size);
    by_age_.push(block->by_age);
    stats.cached += size.bytes;
    shrink_to(most_cached_);
    if (size.bytes >= kMappedBytes || ++small_releases_ % 256 == 0) sweep();  // reading the clock is not free
  }

  void shrink_to(int64_t bytes) {
    while (stats.cached > bytes) free_oldest();
  }

 private:
  Block* oldest() const {
    return reinterpret_cast<Block*>(reinterpret_cast<char*>(by_age_.previous) - offsetof(Block, by_age));
  }

  Block* remove(Block* block) {
    block->by_size.unlink();
    block->by_age.unlink();
    stats.cached -= block->bytes;
    return block;
  }

  void free_oldest() {
    Block* block = remove(oldest());
    give_to_system(block, block->bytes);
  }

  // Sizes that keep changing must not pile up: the process holds at most twice what it has needed at once.
  void* take_new(int64_t bytes) {
    const int64_t needed = stats.in_use + bytes;
    const int64_t budget = std::min(2 * std::max(stats.peak, needed), most_cached_);
    shrink_to(std::max(kAlwaysCachedBytes, budget - needed));
    if (void* data = take_from_system(bytes)) return data;
    shrink_to(0);
    return take_from_system(bytes);
  }

  // Gives back the blocks that nobody has asked for during a whole interval.
  void sweep() {
    const Clock::time_point now = Clock::now();
    if (now < next_sweep_) return;
    while (!by_age_.empty() && oldest()->sweep < sweep_) free_oldest();
    ++sweep_;
    next_sweep_ = now + kSweepInterval;
  }

  const int64_t total_memory_ = total_memory();
  const int64_t most_cached_ = usable_memory() / 2;
  Link by_size_[64 * kClassesPerDoubling], by_age_;
  int64_t sweep_ = 0;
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
  return cache.stats;
}

void reset_peak_memory() {
  const std::lock_guard lock(cache.mutex);
  cache.stats.peak = cache.stats.in_use;
}

void empty_cache() {
  const std::lock_guard lock(cache.mutex);
  cache.shrink_to(0);
}

}  // namespace sporo
