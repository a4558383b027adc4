// The caching allocator behind every Buffer and all scratch memory.
#pragma once

#include <cstdint>
#include <stdexcept>

namespace sporo {

constexpr int64_t kAlignment = 64;

struct OutOfMemory : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct MemoryStats {
  int64_t in_use = 0, peak = 0, cached = 0;
};

void* allocate(int64_t bytes);
void release(void* data, int64_t bytes) noexcept;  // `bytes` as given to allocate

MemoryStats memory_stats();
void reset_peak_memory();
void empty_cache();

// Memory that lasts for a scope.
class Scratch {
 public:
  explicit Scratch(int64_t bytes) : data_(bytes ? static_cast<char*>(allocate(bytes)) : nullptr), bytes_(bytes) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    if (data_) release(data_, bytes_);
  }
  char* data() const { return data_; }

 private:
  char* data_;
  int64_t bytes_;
};

}  // namespace sporo
