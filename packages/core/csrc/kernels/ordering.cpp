// Sorting and selection. Items become unsigned keys, so one radix sort and one quickselect serve every dtype.
#include <utility>

#include "kernels/dtype.h"
#include "kernels/kernels.h"
#include "kernels/lines.h"
#include "simd/dispatch.h"

namespace sporo {
namespace {

// Up to 32 bits of a key, above its position in the line.
using Entry = uint64_t;
constexpr int kPositionBits = 32, kWidestDigit = 11;
constexpr int64_t kCachedEntries = 1 << 15;

uint32_t position_of(Entry entry) { return static_cast<uint32_t>(entry); }
int bit_width(uint64_t value) { return value ? 64 - __builtin_clzll(value) : 0; }

// A stable counting sort by one digit of the keys. It leaves the end of each digit's entries in `ends`.
void distribute(const Entry* in, int64_t count, int lowest_bit, int bits, uint32_t* ends, Entry* out) {
  const int shift = kPositionBits + lowest_bit;
  const uint32_t mask = (1u << bits) - 1;
  std::fill_n(ends, mask + 1, 0);
  for (int64_t i = 0; i < count; ++i) ++ends[in[i] >> shift & mask];
  for (uint32_t digit = 0, start = 0; digit <= mask; ++digit) start += std::exchange(ends[digit], start);
  for (int64_t i = 0; i < count; ++i) {
    const Entry entry = in[i];
    out[ends[entry >> shift & mask]++] = entry;
  }
}

// Sorts entries whose keys differ only in their lowest `bits`.
void sort_entries(const Call& call, const simd::Routines& routines, Entry* entries, Entry* spare, int64_t count,
                  int bits) {
  if (count < 2 || bits == 0) return;
  if (count <= simd::kFewKeys) return routines.sort_few(entries, count);
  uint32_t ends[1 << kWidestDigit];
  if (count > kCachedEntries && bits > kWidestDigit) {  // the top digit leaves parts for the caches and the threads
    distribute(entries, count, bits - kWidestDigit, kWidestDigit, ends, spare);
    Call alone = call;
    alone.threads = 1;
    return call.parallel_each(1 << kWidestDigit, 16.0 * count / (1 << kWidestDigit), [&](int64_t digit, int) {
      const int64_t start = digit ? ends[digit - 1] : 0, size = ends[digit] - start;
      sort_entries(alone, routines, spare + start, entries + start, size, bits - kWidestDigit);
      std::copy_n(spare + start, size, entries + start);
    });
  }
  const int passes = ceil_div(bits, std::clamp(bit_width(count) - 1, 8, kWidestDigit)), width = ceil_div(bits, passes);
  for (int pass = 0; pass < passes; ++pass, std::swap(entries, spare)) {
    distribute(entries, count, pass * width, width, ends, spare);
  }
  if (passes % 2) std::copy_n(entries, count, spare);
}

// Sorts positions by their keys. Where those span more than 32 bits, the top ones go first and the rest settle ties.
template <class Key>
void sort_positions(const Call& call, const simd::Routines& routines, const Key* keys, Entry* entries, Entry* spare,
                    int64_t count) {
  const bool needs_range = sizeof(Key) > 4 || count > simd::kFewKeys;
  Key low = needs_range ? ~Key{0} : 0, high = ~low;
  for (int64_t i = 0; needs_range && i < count; ++i) {
    const Key key = keys[position_of(entries[i])];
    low = std::min(low, key), high = std::max(high, key);
  }
  const int bits = bit_width(high - low), dropped = std::max(bits - 32, 0);
  for (int64_t i = 0; i < count; ++i) {
    const uint32_t position = position_of(entries[i]);
    entries[i] = Entry{(keys[position] - low) >> dropped} << kPositionBits | position;
  }
  sort_entries(call, routines, entries, spare, count, bits - dropped);
  for (int64_t first = 0, end; dropped && first < count; first = end) {
    for (end = first + 1; end < count && (entries[end] ^ entries[first]) >> kPositionBits == 0;) ++end;
    if (end - first > 1) sort_positions(call, routines, keys, entries + first, spare, end - first);
  }
}

// The key that would be at `rank` if they were sorted. Both arrays are overwritten.
template <class Key>
Key select(Key* keys, Key* spare, int64_t count, int64_t rank) {
  for (uint64_t chance = 1;;) {
    const auto sample = [&] {  // scattered, so that no regular order of the keys is slow
      chance = chance * 6364136223846793005u + 1442695040888963407u;
      return keys[(chance >> 32) * count >> 32];
    };
    const Key a = sample(), b = sample(), c = sample();
    const Key pivot = std::max(std::min(a, b), std::min(std::max(a, b), c));
    int64_t below = 0, above = 0;
    for (int64_t i = 0; i < count; ++i) {  // with no branch to mispredict
      const Key key = keys[i];
      spare[below] = key, below += key < pivot;
      keys[above] = key, above += key > pivot;
    }
    if (rank < below) {
      std::swap(keys, spare), count = below;
    } else if (rank >= count - above) {
      rank -= count - above, count = above;
    } else {
      return pivot;
    }
  }
}

// The rank of the median among `size` keys, of which so many are numbers. NaN sorts last.
int64_t rank_of_median(int64_t numbers, int64_t size, bool skips_nan) {
  return numbers < size && !skips_nan ? numbers : std::max<int64_t>(numbers - 1, 0) / 2;
}

// The steps on one line of items, which is the first buffer of a Call.
template <class Key>
class Orderer {
 public:
  int64_t scratch_bytes = 0;

  Orderer(DType type, int64_t size, const simd::KeyLoops<Key>& loops)
      : type_(type),
        size_(size),
        routines_(simd::routines()),
        loops_(loops),
        keys_(scratch_bytes, {size}),
        entries_(scratch_bytes, {size}),
        spare_(scratch_bytes, {size}) {}

  // The positions of the first `count` items in order.
  const Entry* first(const Call& line, int64_t count, bool descending) const {
    const Key* keys = make_keys(line, descending);
    Entry* entries = entries_.in(line.shared_scratch);
    int64_t candidates = size_;
    if (size_ > simd::kFewKeys / 3 && count <= size_ / 2) {
      // At least `count` keys are within the count-th smallest of the groups' minima, and seldom many more.
      const Key limit = select_minimum(line, std::min(size_, round_up(3 * count, 32)), count - 1);
      candidates = loops_.find(keys, size_, 0, limit, entries);
    } else {
      for (int64_t i = 0; i < size_; ++i) entries[i] = i;
    }
    sort_positions(line, routines_, keys, entries, spare_.in(line.shared_scratch), candidates);
    return entries;
  }

  Entry median(const Call& line, bool skips_nan) const {
    const Key* keys = make_keys(line, false);
    const bool has_nan = info(type_).computed_as != DType::int64;
    const int64_t numbers = has_nan ? loops_.count_below(keys, size_, ~Key{0}) : size_;
    const int64_t rank = rank_of_median(numbers, size_, skips_nan);
    Entry* entries = entries_.in(line.shared_scratch);
    if (size_ <= simd::kFewKeys / 2) return first(line, size_, false)[rank];
    const Key key = select_minimum(line, size_, rank);
    loops_.find(keys, size_, key, key, entries);
    return entries[rank - loops_.count_below(keys, size_, key)];
  }

 private:
  const Key* make_keys(const Call& line, bool descending) const {
    Key* keys = keys_.in(line.shared_scratch);
    line.parallel_for(size_, 0.3, [&](int64_t begin, int64_t end, int) {
      loops_.make(type_, line.at<char>(0) + begin * info(type_).item_size, end - begin, descending, keys + begin);
    });
    return keys;
  }

  Key select_minimum(const Call& line, int64_t groups, int64_t rank) const {
    Key* minima = reinterpret_cast<Key*>(entries_.in(line.shared_scratch));
    loops_.fold(keys_.in(line.shared_scratch), size_, groups, minima);
    return select(minima, reinterpret_cast<Key*>(spare_.in(line.shared_scratch)), groups, rank);
  }

  DType type_;
  int64_t size_;
  const simd::Routines& routines_;
  simd::KeyLoops<Key> loops_;
  Part<Key> keys_;
  Part<Entry> entries_, spare_;
};

template <class Plan>
Kernel with_orderer(const std::string& dtype, int64_t size, const Plan& plan) {
  require(size >> kPositionBits == 0, "an axis that is sorted must have fewer than 2**32 items");
  const DType type = parse_dtype(dtype);
  if (info(type).item_size == 8) return plan(Orderer<uint64_t>(type, size, simd::routines().wide_keys));
  return plan(Orderer<uint32_t>(type, size, simd::routines().narrow_keys));
}

// These two write one output of a line from the chosen entries.
template <class Item>
void write_items(const Call& line, const Entry* entries, int64_t count) {
  line.parallel_for(count, 2, [&](int64_t begin, int64_t end, int) {
    const Item* items = line.at<const Item>(0);
    std::transform(entries + begin, entries + end, line.at<Item>(1) + begin,
                   [=](Entry entry) { return items[position_of(entry)]; });
  });
}

template <class Position>
void write_positions(void* out, const Entry* entries, int64_t count) {
  for (int64_t i = 0; i < count; ++i) static_cast<Position*>(out)[i] = position_of(entries[i]);
}

auto item_writer(int64_t item_size) {
  return with_item_type(item_size, [](auto item) { return &write_items<decltype(item)>; });
}

// Lines of a few items. A task makes the keys of many at once, and an item's rank is a count of comparisons.
struct ShortLines {
  static constexpr int64_t kLongest = 8, kTaskLines = 256;

  DType type;
  int64_t outer, size, inner, count;
  bool descending, gives_values, narrow_positions;
  std::optional<bool> median_skips_nan = {};  // if the median is wanted, and not the first items

  Kernel plan() const {
    const int64_t item_size = info(type).item_size;
    const Slot positions = slot_of(narrow_positions ? 4 : 8, {outer, count, inner});
    Kernel kernel({slot_of(item_size, {outer, size, inner})}, {positions});
    if (gives_values) kernel.slots.insert(kernel.slots.begin() + 1, slot_of(item_size, {outer, count, inner}));
    if (kernel.has_empty_outputs()) return kernel;
    const auto run = item_size == 1   ? for_size<uint8_t>()
                     : item_size == 2 ? for_size<uint16_t>()
                     : item_size == 4 ? for_size<uint32_t>()
                                      : for_size<uint64_t>();
    kernel.body = [*this, run, &routines = simd::routines()](const Call& call) {
      const int64_t width = std::min(inner, kTaskLines), strips = ceil_div(inner, width), slabs = kTaskLines / width;
      call.parallel_each(ceil_div(outer, slabs) * strips, 8.0 * size * kTaskLines, [&](int64_t task, int) {
        const int64_t slab = task / strips * slabs, column = task % strips * width;
        (this->*run)(call, routines, {slab, std::min(slabs, outer - slab), column, std::min(width, inner - column)});
      });
    };
    return kernel;
  }

  struct Task {
    int64_t first_slab, slabs, first_column, columns;
  };

  template <class Item, int kSize>
  void sort(const Call& call, const simd::Routines& routines, Task task) const {
    using Key = std::conditional_t<sizeof(Item) == 8, uint64_t, uint32_t>;
    const ShortLines own = *this;  // which no store can change
    const auto make_keys = std::get<sizeof(Item) == 8>(std::tie(routines.narrow_keys, routines.wide_keys)).make;
    const Item* items = call.at<const Item>(0) + task.first_slab * size * inner + task.first_column;
    Item* const values = call.at<Item>(1);
    void* const positions = call.at<void>(1 + gives_values);
    Key keys[kSize * kTaskLines];
    if (task.columns == inner) make_keys(type, items, task.slabs * size * inner, descending, keys);
    for (int64_t i = 0; task.columns < inner && i < size; ++i) {
      make_keys(type, items + i * inner, task.columns, descending, keys + i * task.columns);
    }
    const bool has_nan = info(type).computed_as != DType::int64;
    for (int64_t slab = 0; slab < task.slabs; ++slab) {
      for (int64_t column = 0; column < task.columns; ++column) {
        Key line[kSize];
        uint8_t order[kSize], numbers = 0;
#pragma GCC unroll 8
        for (int i = 0; i < kSize; ++i) {
          line[i] = i < own.size ? keys[(slab * own.size + i) * task.columns + column] : ~Key{0};
          numbers += line[i] != ~Key{0};
        }
#pragma GCC unroll 8
        for (int i = 0; i < kSize; ++i) {
          int rank = 0;
#pragma GCC unroll 8
          for (int j = 0; j < kSize; ++j) rank += j < i ? line[j] <= line[i] : line[j] < line[i];
          order[rank] = i;
        }
        const uint8_t* chosen = order;
        if (own.median_skips_nan)
          chosen += rank_of_median(has_nan ? numbers : own.size, own.size, *own.median_skips_nan);
        int64_t target = (task.first_slab + slab) * own.count * own.inner + task.first_column + column;
        for (int64_t i = 0; i < own.count; ++i, target += own.inner) {
          if (own.gives_values) values[target] = items[(slab * own.size + chosen[i]) * own.inner + column];
          if (own.narrow_positions) static_cast<int32_t*>(positions)[target] = chosen[i];
          if (!own.narrow_positions) static_cast<int64_t*>(positions)[target] = chosen[i];
        }
      }
    }
  }

  using Sort = void (ShortLines::*)(const Call&, const simd::Routines&, Task) const;
  template <class Item>
  Sort for_size() const {
    return size <= kLongest / 2 ? &ShortLines::sort<Item, kLongest / 2> : &ShortLines::sort<Item, kLongest>;
  }
};

}  // namespace

Kernel plan_sort(const std::string& dtype, int64_t outer, int64_t size, int64_t inner, int64_t count, bool descending,
                 bool gives_values, bool narrow_positions) {
  require(count >= 0 && count <= size, "sort: the count must be from 0 to the size");
  if (size <= ShortLines::kLongest) {
    return ShortLines{parse_dtype(dtype), outer, size, inner, count, descending, gives_values, narrow_positions}.plan();
  }
  const int64_t item_size = item_size_of(dtype);
  const auto write = item_writer(item_size);
  const Line values{item_size, count}, positions{narrow_positions ? 4 : 8, count};
  const auto outputs = gives_values ? std::vector<Line>{values, positions} : std::vector<Line>{positions};
  const auto write_order = narrow_positions ? write_positions<uint32_t> : write_positions<int64_t>;
  return with_orderer(dtype, size, [&](const auto& orderer) {
    const auto work = [=](const Call& line) {
      const Entry* entries = orderer.first(line, count, descending);
      if (gives_values) write(line, entries, count);
      write_order(line.at<void>(1 + gives_values), entries, count);
    };
    return plan_lines(outer, inner, {{item_size, size}}, outputs, orderer.scratch_bytes, 50.0 + size + 20 * count,
                      work);
  });
}

Kernel plan_median(const std::string& dtype, int64_t outer, int64_t size, int64_t inner, bool skips_nan) {
  require(size > 0, "median: the axis must not be empty");
  if (size <= ShortLines::kLongest) {
    return ShortLines{parse_dtype(dtype), outer, size, inner, 1, false, true, false, skips_nan}.plan();
  }
  const int64_t item_size = item_size_of(dtype);
  const auto write = item_writer(item_size);
  return with_orderer(dtype, size, [&](const auto& orderer) {
    const auto work = [=](const Call& line) {
      const Entry entry = orderer.median(line, skips_nan);
      write(line, &entry, 1);
      write_positions<int64_t>(line.at<void>(2), &entry, 1);
    };
    return plan_lines(outer, inner, {{item_size, size}}, {{item_size, 1}, {8, 1}}, orderer.scratch_bytes,
                      50.0 + 6 * size, work);
  });
}

}  // namespace sporo
