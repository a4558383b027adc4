// Pooling of channels-last images, one vector of channels at a time.
#include "simd/vector.h"

namespace sporo::simd::SPORO_ISA {
namespace {

SPORO_INLINE Floats load_channels(const float* in, int lanes) {
  return lanes == kLanes ? load(in) : load_first(in, lanes);
}

// Calls visit(source pixel, first channel, offset in the output, lanes).
template <class Visit>
SPORO_INLINE void for_each_vector(const PoolLine& line, const Visit& visit) {
  for (int64_t i = 0; i < line.count; ++i) {
    for (int64_t channel = 0; channel < line.channels; channel += kLanes) {
      const int lanes = min<int64_t>(kLanes, line.channels - channel);
      visit(line.first + i * line.source_step, channel, i * line.target_step * line.channels + channel, lanes);
    }
  }
}

void max_pool(const PoolLine& given) {
  const PoolLine line = given;  // a copy that the stores cannot alias
  for_each_vector(line, [&](int64_t pixel, int64_t channel, int64_t offset, int lanes) {
    Floats best = splat(-kInfinity);
    Int32s where = splat<int32_t>(line.tap_count ? pixel + line.taps[0] : -1);
    for (int64_t tap = 0; tap < line.tap_count; ++tap) {
      const int64_t position = pixel + line.taps[tap];
      const Floats x = load_channels(line.image + position * line.channels + channel, lanes);
      const Int32s keeps = (x <= best) | (best != best);
      best = keeps ? best : x;
      where = keeps ? where : splat<int32_t>(position);
    }
    store_first(line.out + offset, best, lanes);
    store_first(line.positions + offset, where, lanes);
  });
}

void sum_pool(const PoolLine& given) {
  constexpr int64_t kStretch = 32;  // a larger window adds up its stretches in double
  const PoolLine line = given;
  for_each_vector(line, [&](int64_t pixel, int64_t channel, int64_t offset, int lanes) {
    const auto stretch = [&](int64_t begin) {
      Floats sum{};
      for (int64_t tap = begin; tap < min(line.tap_count, begin + kStretch); ++tap) {
        sum += load_channels(line.image + (pixel + line.taps[tap]) * line.channels + channel, lanes);
      }
      return sum;
    };
    if (line.tap_count <= kStretch) return store_first(line.out + offset, stretch(0), lanes);
    using Doubles = Vector<double, kLanes>;
    Doubles total{};
    for (int64_t tap = 0; tap < line.tap_count; tap += kStretch)
      total += __builtin_convertvector(stretch(tap), Doubles);
    store_first(line.out + offset, __builtin_convertvector(total, Floats), lanes);
  });
}

}  // namespace

void add_pooling(Routines& routines) {
  routines.max_pool = max_pool;
  routines.sum_pool = sum_pool;
}

}  // namespace sporo::simd::SPORO_ISA
