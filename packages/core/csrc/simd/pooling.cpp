// Pooling of channels-last images, one vector of channels at a time.
#include "simd/vector.h"

namespace sporo::simd::SPORO_ISA {
namespace {

// Calls pool(read, write, source pixel) for each vector of each pixel. read(tap) loads it, write(out, result) stores
// it.
template <class Pool>
SPORO_INLINE void for_each_vector(const PoolLine& line, const Pool& pool) {
  const int tail = line.channels % kLanes;
  const int64_t whole = line.channels - tail;
  // A partial vector is stored whole where its excess falls on pixels that this line writes later.
  const int64_t spilling =
      tail && line.target_step == 1 ? line.count - 1 - (kLanes - tail + line.channels - 1) / line.channels : -1;
  for (int64_t i = 0; i < line.count; ++i) {
    const int64_t pixel = line.first + i * line.source_step, offset = i * line.target_step * line.channels;
    const auto at = [&](int64_t tap) { return line.image + (pixel + line.taps[tap]) * line.channels; };
    for (int64_t channel = 0; channel < whole; channel += kLanes) {
      pool([&](int64_t tap) { return load(at(tap) + channel); },
           [&](auto* out, auto result) { store(out + offset + channel, result); }, pixel);
    }
    if (!tail) continue;
    pool([&](int64_t tap) { return load_first(at(tap) + whole, tail); },
         [&](auto* out, auto result) { store_first(out + offset + whole, result, i <= spilling ? kLanes : tail); },
         pixel);
  }
}

__attribute__((flatten)) void max_pool(const PoolLine& given) {
  const PoolLine line = given;  // a copy that the stores cannot alias
  for_each_vector(line, [&](const auto& read, const auto& write, int64_t pixel) {
    Floats best = line.tap_count ? read(0) : splat(-kInfinity);
    Int32s distance{};  // from the first tap
    for (int64_t tap = 1; tap < line.tap_count; ++tap) {
      const Floats x = read(tap);
      const Int32s keeps = (x <= best) | (best != best);
      best = keeps ? best : x;
      distance = keeps ? distance : splat<int32_t>(line.taps[tap]);
    }
    write(line.out, best);
    write(line.positions, distance + static_cast<int32_t>(line.tap_count ? pixel : kNoPosition));
  });
}

__attribute__((flatten)) void sum_pool(const PoolLine& given) {
  constexpr int64_t kStretch = 32;  // a larger window adds up its stretches in double
  const PoolLine line = given;
  for_each_vector(line, [&](const auto& read, const auto& write, int64_t) {
    const auto stretch = [&](int64_t begin) {
      Floats sum{};
      for (int64_t tap = begin; tap < min(line.tap_count, begin + kStretch); ++tap) sum += read(tap);
      return sum;
    };
    if (line.tap_count <= kStretch) return write(line.out, stretch(0));
    using Doubles = Vector<double, kLanes>;
    Doubles total{};
    for (int64_t tap = 0; tap < line.tap_count; tap += kStretch)
      total += __builtin_convertvector(stretch(tap), Doubles);
    write(line.out, __builtin_convertvector(total, Floats));
  });
}

}  // namespace

void add_pooling(Routines& routines) {
  routines.max_pool = max_pool;
  routines.sum_pool = sum_pool;
}

}  // namespace sporo::simd::SPORO_ISA
