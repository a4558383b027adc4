// The loops of sorting and selection that can use vectors.
#include "simd/vector.h"

namespace sporo::simd::SPORO_ISA {
namespace {

template <class Item, class Key>
void integer_keys(const void* items, int64_t count, Key flip, Key* __restrict keys) {
  constexpr Key kBias = Item(-1) < 0 ? Key{1} << (8 * sizeof(Item) - 1) : 0;
  for (int64_t i = 0; i < count; ++i) keys[i] = (static_cast<Key>(static_cast<const Item*>(items)[i]) + kBias) ^ flip;
}

template <class Word, class Key>
void float_keys(const void* items, int64_t count, Key infinity, Key flip, Key* __restrict keys) {
  constexpr Key kSign = Key{1} << (8 * sizeof(Word) - 1);
  for (int64_t i = 0; i < count; ++i) {
    const Key bits = static_cast<const Word*>(items)[i], size = bits & (kSign - 1);
    keys[i] = (size > infinity ? ~Key{0} : bits & kSign ? kSign - size : kSign + size) ^ flip;
  }
}

void narrow_keys(DType type, const void* items, int64_t count, bool descending, uint32_t* keys) {
  const uint32_t flip = descending ? ~0u : 0;
  switch (type) {
    case DType::float32:
      return float_keys<uint32_t>(items, count, 0x7f800000u, flip, keys);
    case DType::bfloat16:
      return float_keys<uint16_t>(items, count, 0x7f80u, flip, keys);
    case DType::float16:
      return float_keys<uint16_t>(items, count, 0x7c00u, flip, keys);
    case DType::int32:
      return integer_keys<int32_t>(items, count, flip, keys);
    case DType::uint32:
      return integer_keys<uint32_t>(items, count, flip, keys);
    case DType::int16:
      return integer_keys<int16_t>(items, count, flip, keys);
    case DType::uint16:
      return integer_keys<uint16_t>(items, count, flip, keys);
    case DType::int8:
      return integer_keys<int8_t>(items, count, flip, keys);
    default:
      return integer_keys<uint8_t>(items, count, flip, keys);
  }
}

void wide_keys(DType type, const void* items, int64_t count, bool descending, uint64_t* keys) {
  const uint64_t flip = descending ? ~uint64_t{0} : 0;
  if (type == DType::int64) return integer_keys<int64_t>(items, count, flip, keys);
  float_keys<uint64_t>(items, count, uint64_t{0x7ff} << 52, flip, keys);
}

template <class Key>
void fold(const Key* keys, int64_t count, int64_t groups, Key* __restrict minima) {
  __builtin_memcpy(minima, keys, groups * sizeof(Key));
  for (int64_t first = groups; first < count; first += groups) {
    for (int64_t j = 0, end = min(groups, count - first); j < end; ++j) minima[j] = min(minima[j], keys[first + j]);
  }
}

template <class Key>
int64_t count_below(const Key* keys, int64_t count, Key limit) {
  Key total = 0;
  for (int64_t i = 0; i < count; ++i) total += keys[i] < limit;
  return total;
}

template <class Key>
int64_t find(const Key* keys, int64_t count, Key low, Key high, uint64_t* positions) {
  constexpr int kBlock = 16;  // most blocks hold no such key
  int64_t found = 0, first = 0;
  const auto list = [&](int64_t end) {
    for (int64_t i = first; i < end; ++i) positions[found] = i, found += keys[i] - low <= high - low;
  };
  for (; first + kBlock <= count; first += kBlock) {
    Key nearest = ~Key{0};
    _Pragma("GCC unroll 1") for (int j = 0; j < kBlock; ++j) nearest = min<Key>(nearest, keys[first + j] - low);
    if (nearest <= high - low) list(first + kBlock);
  }
  list(count);
  return found;
}

// An entry's place is the number of entries that come before it.
void sort_few(uint64_t* entries, int64_t count) {
  uint64_t given[kFewKeys];
  if (count <= 4) {  // a vector that is read right after its items were written has to wait for them
    for (int i = 0; i < 4; ++i) given[i] = i < count ? (entries[i] >> 32 << 32) | i : ~uint64_t{0};
    for (int i = 0; i < count; ++i) given[4 + i] = entries[i];
    for (int i = 0; i < count; ++i) {
      entries[(given[0] < given[i]) + (given[1] < given[i]) + (given[2] < given[i]) + (given[3] < given[i])] =
          given[4 + i];
    }
    return;
  }
  int32_t keys[kFewKeys];
  for (int i = 0; i < count; i += kLanes) store(keys + i, Int32s{});
  for (int i = 0; i < count; ++i) given[i] = entries[i], keys[i] = static_cast<int32_t>(entries[i] >> 32 ^ 0x80000000);
  for (int first = 0; first < count; first += kLanes) {
    const Int32s own = load(keys + first);
    const int end = min<int>(first + kLanes, count);
    Int32s places{};
    for (int j = 0; j < first; ++j) places -= keys[j] <= own;
    for (int j = first; j < end; ++j) places -= (keys[j] < own) | ((keys[j] == own) & ~first_lanes(j - first + 1));
    for (int j = end; j < count; ++j) places -= keys[j] < own;
    for (int j = first; j < end; ++j) entries[places[j - first]] = given[j];
  }
}

}  // namespace

void add_ordering(Routines& routines) {
  routines.narrow_keys = {narrow_keys, fold<uint32_t>, count_below<uint32_t>, find<uint32_t>};
  routines.wide_keys = {wide_keys, fold<uint64_t>, count_below<uint64_t>, find<uint64_t>};
  routines.sort_few = sort_few;
}

}  // namespace sporo::simd::SPORO_ISA
