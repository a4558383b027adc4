// Pooling of channels-last images, one vector of channels at a time.
#include "simd/halves.h"

namespace sporo::simd::SPORO_ISA {
namespace {

// Calls pool(read, write, write_positions, source pixel) for each vector of each pixel. read(tap) loads it.
template <DType kType, class Pool>
SPORO_INLINE void for_each_vector_of(const PoolLine& line, const Pool& pool) {
  const int tail = line.channels % kLanes;
  const int64_t whole = line.channels - tail;
  // A partial vector is stored whole where its excess falls on pixels that this line writes later.
  const int64_t spilling =
      tail && line.target_step == 1 ? line.count - 1 - (kLanes - tail + line.channels - 1) / line.channels : -1;
  const auto* image = static_cast<const Item<kType>*>(line.image);
  auto* out = static_cast<Item<kType>*>(line.out);
  for (int64_t i = 0; i < line.count; ++i) {
    const int64_t pixel = line.first + i * line.source_step, offset = i * line.target_step * line.channels;
    const auto at = [&](int64_t tap) { return image + (pixel + line.taps[tap]) * line.channels; };
    for (int64_t channel = 0; channel < whole; channel += kLanes) {
      pool([&](int64_t tap) { return load_as<kType>(at(tap) + channel); },
           [&](Floats result) { store_as<kType>(out + offset + channel, result); },
           [&](Int32s positions) { store(line.positions + offset + channel, positions); }, pixel);
    }
    if (!tail) continue;
    const int count = i <= spilling ? kLanes : tail;
    pool([&](int64_t tap) { return load_as<kType>(at(tap) + whole, tail); },
         [&](Floats result) { store_as<kType>(out + offset + whole, result, count); },
         [&](Int32s positions) { store_first(line.positions + offset + whole, positions, count); }, pixel);
  }
}

template <class Pool>
SPORO_INLINE void for_each_vector(const PoolLine& line, const Pool& pool) {
  with_type(line.type, [&](auto stored) { for_each_vector_of<stored.kType>(line, pool); });
}

__attribute__((flatten)) void max_pool(const PoolLine& given) {
  const PoolLine line = given;  // a copy that the stores cannot alias
  for_each_vector(line, [&](const auto& read, const auto& write, const auto& write_positions, int64_t pixel) {
    Floats best = line.tap_count ? read(0) : splat(-kInfinity);
    Int32s distance{};  // from the first tap
    for (int64_t tap = 1; tap < line.tap_count; ++tap) {
      const Floats x = read(tap);
      const Int32s keeps = (x <= best) | (best != best);
      best = keeps ? best : x;
      distance = keeps ? distance : splat<int32_t>(line.taps[tap]);
    }
    write(best);
    write_positions(distance + static_cast<int32_t>(line.tap_count ? pixel : kNoPosition));
  });
}

__attribute__((flatten)) void sum_pool(const PoolLine& given) {
  constexpr int64_t kStretch = 32;  // a larger window adds up its stretches in double
  const PoolLine line = given;
  for_each_vector(line, [&](const auto& read, const auto& write, const auto&, int64_t) {
    const auto stretch = [&](int64_t begin) {
      Floats sum{};
      for (int64_t tap = begin; tap < min(line.tap_count, begin + kStretch); ++tap) sum += read(tap);
      return sum;
    };
    if (line.tap_count <= kStretch) return write(stretch(0));
    using Doubles = Vector<double, kLanes>;
    Doubles total{};
    for (int64_t tap = 0; tap < line.tap_count; tap += kStretch)
      total += __builtin_convertvector(stretch(tap), Doubles);
    write(__builtin_convertvector(total, Floats));
  });
}

}  // namespace

void add_pooling(Routines& routines) {
  routines.max_pool = max_pool;
  routines.sum_pool = sum_pool;
}

}  // namespace sporo::simd::SPORO_ISA
