#include "runtime/heap.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "runtime/shape.h"

namespace sporo {
namespace {

constexpr int64_t kHugePageBytes = 2 << 20, kReserveBytes = 256 << 20;

int64_t whole_pages(int64_t bytes) {
  static const int64_t page = sysconf(_SC_PAGESIZE);
  return round_up(bytes, page);
}

}  // namespace

char* Heap::reuse(int64_t bytes) {
  bytes = whole_pages(bytes);
  const auto fit = by_size_.lower_bound({bytes, nullptr});
  if (fit == by_size_.end()) return nullptr;
  char* const start = fit->second;
  add(start + bytes, remove(by_address_.find(start)) - bytes);
  return start;
}

char* Heap::grow(int64_t bytes) {
  bytes = whole_pages(bytes);
  const auto last = ending_at(reserve_);
  if (last != by_address_.end() && last->second + reserve_bytes_ >= bytes) {
    const int64_t extra = remove(last);
    reserve_ -= extra;
    reserve_bytes_ += extra;
  } else if (reserve_bytes_ < bytes && !map_reserve(std::max(bytes, kReserveBytes)) && !map_reserve(bytes)) {
    return nullptr;
  }
  reserve_ += bytes;
  reserve_bytes_ -= bytes;
  return reserve_ - bytes;
}

void Heap::put(char* data, int64_t bytes) {
  bytes = whole_pages(bytes);
  if (const auto after = by_address_.find(data + bytes); after != by_address_.end()) bytes += remove(after);
  if (const auto before = ending_at(data); before != by_address_.end()) {
    data = before->first;
    bytes += remove(before);
  }
  add(data, bytes);
}

void Heap::shrink_to(int64_t bytes) {
  while (free_bytes_ > bytes) {
    char* const start = by_size_.begin()->second;  // the smallest is the least use
    const int64_t excess = whole_pages(free_bytes_ - bytes), size = remove(by_address_.find(start));
    const int64_t kept = std::max<int64_t>(size - excess, 0);
    munmap(start + kept, size - kept);
    add(start, kept);
  }
  if (!bytes) unmap_reserve();
}

void Heap::add(char* start, int64_t bytes) {
  if (!bytes) return;
  by_address_.emplace(start, bytes);
  by_size_.emplace(bytes, start);
  free_bytes_ += bytes;
}

int64_t Heap::remove(Ranges::iterator range) {
  const auto [start, bytes] = *range;
  by_size_.erase({bytes, start});
  by_address_.erase(range);
  free_bytes_ -= bytes;
  return bytes;
}

Heap::Ranges::iterator Heap::ending_at(const char* end) {
  auto range = by_address_.lower_bound(const_cast<char*>(end));
  if (range == by_address_.begin()) return by_address_.end();
  --range;
  return range->first + range->second == end ? range : by_address_.end();
}

bool Heap::map_reserve(int64_t bytes) {
  unmap_reserve();
  // Only whole, aligned huge pages can be used, so the reserve is cut out of a larger mapping.
  void* mapped = mmap(nullptr, bytes + kHugePageBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return false;
  const int64_t before = -reinterpret_cast<uintptr_t>(mapped) % kHugePageBytes;
  reserve_ = static_cast<char*>(mapped) + before;
  reserve_bytes_ = bytes;
  if (before) munmap(mapped, before);
  munmap(reserve_ + bytes, kHugePageBytes - before);
#ifdef MADV_HUGEPAGE
  madvise(reserve_, bytes, MADV_HUGEPAGE);
#endif
  return true;
}

void Heap::unmap_reserve() {
  if (reserve_bytes_) munmap(reserve_, reserve_bytes_);
  reserve_ = nullptr;
  reserve_bytes_ = 0;
}

}  // namespace sporo
