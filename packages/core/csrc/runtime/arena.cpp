#include "runtime/arena.h"

#include <algorithm>

#include "runtime/allocator.h"

namespace sporo {
namespace {

class Arena {
 public:
  int64_t size() const { return size_; }

  int64_t take(int64_t bytes) {
    auto best = holes_.end();
    for (auto hole = holes_.begin(); hole != holes_.end(); ++hole) {
      if (hole->bytes() >= bytes && (best == holes_.end() || hole->bytes() < best->bytes())) best = hole;
    }
    if (best == holes_.end()) return grow(bytes);
    const int64_t start = best->start;
    best->start += bytes;
    if (!best->bytes()) holes_.erase(best);
    return start;
  }

  void give_back(int64_t start, int64_t bytes) {
    const auto is_before = [](const Hole& hole, int64_t place) { return hole.start < place; };
    auto hole = holes_.insert(std::lower_bound(holes_.begin(), holes_.end(), start, is_before), {start, start + bytes});
    if (hole + 1 != holes_.end() && hole[1].start == hole->stop) {
      hole->stop = hole[1].stop;
      holes_.erase(hole + 1);
    }
    if (hole != holes_.begin() && hole[-1].stop == hole->start) {
      hole[-1].stop = hole->stop;
      holes_.erase(hole);
    }
  }

 private:
  struct Hole {
    int64_t start, stop;
    int64_t bytes() const { return stop - start; }
  };

  int64_t grow(int64_t bytes) {
    int64_t start = size_;
    if (!holes_.empty() && holes_.back().stop == size_) {
      start = holes_.back().start;
      holes_.pop_back();
    }
    size_ = start + bytes;
    if (size_ > kMaxSize) throw OutOfMemory("cannot allocate " + std::to_string(size_) + " bytes");
    return start;
  }

  std::vector<Hole> holes_;  // in order
  int64_t size_ = 0;
};

}  // namespace

std::pair<Ints, int64_t> lay_out(const Ints& events, const Ints& sizes) {
  const auto count = static_cast<int64_t>(sizes.size());
  Arena arena;
  Ints offsets(count);
  for (const int64_t event : events) {
    require(-count < event && event < count, "lay_out: an event names a block that has no size");
    const int64_t block = std::abs(event);
    require(sizes[block] >= 0, "lay_out: a size is negative");
    const int64_t bytes = round_up(std::min(sizes[block], kMaxSize + 1), kAlignment);
    if (!bytes) continue;
    if (event < 0) {
      arena.give_back(offsets[block], bytes);
    } else {
      offsets[block] = arena.take(bytes);
    }
  }
  return {offsets, arena.size()};
}

}  // namespace sporo
