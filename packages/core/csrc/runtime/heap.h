// Large blocks, cut from mapped memory. Free neighbours join, so that what one size has used can serve any other.
#pragma once

#include <cstdint>
#include <map>
#include <set>

namespace sporo {

class Heap {
 public:
  char* reuse(int64_t bytes);  // the best fit among the free ranges, or null
  char* grow(int64_t bytes);   // with pages that are new, or null if the system has none
  void put(char* data, int64_t bytes);

  int64_t free_bytes() const { return free_bytes_; }
  void shrink_to(int64_t bytes);  // gives free pages back to the system

 private:
  using Ranges = std::map<char*, int64_t>;

  void add(char* start, int64_t bytes);
  int64_t remove(Ranges::iterator range);
  Ranges::iterator ending_at(const char* end);
  bool map_reserve(int64_t bytes);
  void unmap_reserve();

  Ranges by_address_;
  std::set<std::pair<int64_t, char*>> by_size_;
  int64_t free_bytes_ = 0;
  char* reserve_ = nullptr;  // mapped but never touched, so it takes no memory
  int64_t reserve_bytes_ = 0;
};

}  // namespace sporo
