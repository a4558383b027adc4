// Weighted sums of the entries of one axis, as resizing and adaptive averages need, and their gradient.
#include <numeric>

#include "kernels/indices.h"
#include "kernels/kernels.h"
#include "simd/dispatch.h"

namespace sporo {
namespace {

using simd::Tap;

constexpr int64_t kNoPlace = -1;
// Lines with few items side by side are transposed, a band of them at a time, so that they fill the vectors.
constexpr int64_t kWideEnough = 16, kFewestInBand = 8, kBand = 32, kLongestTransposed = 1 << 15;

// Lists the taps of each entry of the result. The gradient's are those of the forward pass, sorted by their places.
struct TapLists {
  int64_t size, count, taps;
  bool transposed;
  Part<int64_t> starts, places;
  Part<Tap> entries;

  TapLists(Kernel& kernel, int64_t size, int64_t count, int64_t taps, bool transposed)
      : size(size),
        count(count),
        taps(taps),
        transposed(transposed),
        starts(kernel.shared_scratch, {(transposed ? size : count) + 2}),
        places(kernel.shared_scratch, {count, taps}),
        entries(kernel.shared_scratch, {count, taps}) {}

  void fill(const Call& call) const {
    const int64_t targets = transposed ? size : count;
    int64_t *next = starts.in(call.shared_scratch) + 1, *checked = places.in(call.shared_scratch);
    std::fill_n(next - 1, targets + 2, 0);
    for (int64_t j = 0, i = 0; j < count; ++j) {
      for (const int64_t end = i + taps; i < end; ++i) {
        const int64_t place = checked[i] = call.at<const int64_t>(1)[i];
        if (place < kNoPlace || place >= size) outside_range("place", place, 0, size);
        if (place != kNoPlace) ++next[(transposed ? place : j) + 1];
      }
    }
    std::partial_sum(next, next + targets, next);
    for (int64_t j = 0, i = 0; j < count; ++j) {
      for (const int64_t end = i + taps; i < end; ++i) {
        if (checked[i] == kNoPlace) continue;
        const auto [source, target] = transposed ? std::pair(j, checked[i]) : std::pair(checked[i], j);
        entries.in(call.shared_scratch)[next[target]++] = {static_cast<int32_t>(source), call.at<const float>(2)[i]};
      }
    }
  }
};

}  // namespace

Kernel plan_blend(int64_t outer, int64_t size, int64_t inner, int64_t count, int64_t taps, bool transposed) {
  const int64_t sources = transposed ? count : size, targets = transposed ? size : count;
  Kernel kernel(
      {slot_of<float>({outer, sources, inner}), slot_of<int64_t>({count, taps}), slot_of<float>({count, taps})},
      {slot_of<float>({outer, targets, inner})});
  require(sources <= INT32_MAX, "blend: the axis is too long");
  kernel.can_fail = true;
  if (kernel.has_empty_outputs()) return kernel;
  const TapLists lists(kernel, size, count, taps, transposed);
  const int64_t in_line = sources * inner, out_line = targets * inner;
  const bool turns = inner < kWideEnough && outer >= kFewestInBand && in_line + out_line <= kLongestTransposed;
  const Part<float> in_band(kernel.thread_scratch, {turns ? kBand : 0, in_line});
  const Part<float> out_band(kernel.thread_scratch, {turns ? kBand : 0, out_line});
  const double taps_each = 1.0 + static_cast<double>(count * taps) / targets;

  kernel.body = [=, &routines = simd::routines()](const Call& call) {
    lists.fill(call);
    const int64_t* starts = lists.starts.in(call.shared_scratch);
    const Tap* entries = lists.entries.in(call.shared_scratch);
    const float* in = call.at<const float>(0);
    float* out = call.at<float>(3);
    if (turns) {
      call.parallel_each(ceil_div(outer, kBand), kBand * (in_line + out_line), [&](int64_t band, int thread) {
        const int64_t first = band * kBand, lines = std::min(kBand, outer - first);
        float *from = in_band.in(call.local<char>(thread)), *to = out_band.in(call.local<char>(thread));
        routines.transpose(in + first * in_line, in_line, from, lines, lines, in_line);
        routines.columns.blend({from, to, starts, entries, targets, inner * lines});
        routines.transpose(to, lines, out + first * out_line, out_line, out_line, lines);
      });
      return;
    }
    call.parallel_for(outer * targets, taps_each * (2 + inner / 4.0), [&](int64_t begin, int64_t end, int) {
      for (int64_t line = begin / targets, j = begin % targets; begin < end; ++line, j = 0) {
        const int64_t rows = std::min(targets - j, end - begin);
        routines.columns.blend({in + line * in_line, out + begin * inner, starts + j, entries, rows, inner});
        begin += rows;
      }
    });
  };
  return kernel;
}

}  // namespace sporo
