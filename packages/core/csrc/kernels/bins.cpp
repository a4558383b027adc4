// Finding the bin of each value, and counting what falls in each bin.
#include <cmath>

#include "kernels/dtype.h"
#include "kernels/indices.h"
#include "kernels/kernels.h"

namespace sporo {
namespace {

// A binary search with no branch. Several run in step, so that their reads of memory overlap.
template <int kCount, class T, class Passes>
void search(const T* sorted, int64_t size, const T* values, const Passes& passes, int64_t* out) {
  int64_t found[kCount] = {};
  for (int64_t left = size; left > 0; left /= 2) {
    const int64_t half = left - left / 2;
    _Pragma("GCC unroll 8") for (int i = 0; i < kCount; ++i) {
      found[i] += half & -int64_t{passes(sorted[found[i] + half - 1], values[i])};
    }
  }
  std::copy_n(found, kCount, out);
}

template <class T, bool kRight>
void search_row(const T* sorted, int64_t size, const T* values, int64_t count, int64_t* out) {
  constexpr int kTogether = 8;
  const auto passes = [](T item, T value) { return kRight ? item <= value : item < value; };
  int64_t i = 0;
  for (; i + kTogether <= count; i += kTogether) search<kTogether>(sorted, size, values + i, passes, out + i);
  for (; i < count; ++i) search<1>(sorted, size, values + i, passes, out + i);
  for (i = 0; i < count; ++i) {  // NaN is the largest
    if (values[i] != values[i]) search<1>(sorted, size, values + i, [](T x, T) { return kRight || x == x; }, out + i);
  }
}

template <class T>
void search_rows(const Call& call, int64_t rows, int64_t size, int64_t count, bool right) {
  call.parallel_for(rows * count, 4 + 2 * std::log2(size + 1), [&](int64_t begin, int64_t end, int) {
    for (int64_t row = begin / count; begin < end; begin = ++row * count) {
      (right ? search_row<T, true>
             : search_row<T, false>)(call.at<const T>(0) + row * size, size, call.at<const T>(1) + begin,
                                     std::min(end, (row + 1) * count) - begin, call.at<int64_t>(2) + begin);
    }
  });
}

// Adds up `count` items in `bins` bins. Pieces that depend only on the sizes each have their own totals, with one more
// bin for what is left out. `add(call, begin, end, totals)` returns the first negative bin that it meets, or 0.
template <class Total, class Result = Total, class Add>
Kernel plan_totals(const std::vector<Slot>& inputs, int64_t count, int64_t bins, const Add& add) {
  constexpr int64_t kMostPieces = 16, kShortestPiece = 32768;
  Kernel kernel(inputs, {slot_of<Result>({bins})});
  const int64_t pieces = std::clamp<int64_t>(count / std::max(kShortestPiece, 8 * bins), 1, kMostPieces);
  const int64_t piece = ceil_div(count, pieces), stride = round_up(bins + 1, 16);
  kernel.shared_scratch = slot_of<Total>({pieces, stride}).bytes;
  kernel.body = [=, output = inputs.size()](const Call& call) {
    int64_t negatives[kMostPieces];
    call.parallel_each(pieces, 3.0 * piece, [&](int64_t at, int) {
      Total* totals = call.shared<Total>() + at * stride;
      std::fill_n(totals, bins + 1, 0);
      negatives[at] = add(call, at * piece, std::min(count, (at + 1) * piece), totals);
    });
    Total* totals = call.shared<Total>();
    for (int64_t at = 0; at < pieces; ++at) {
      if (negatives[at]) outside_range("index", negatives[at], 0, bins + 1);
      for (int64_t bin = 0; at && bin < bins; ++bin) totals[bin] += totals[at * stride + bin];
    }
    std::copy_n(totals, bins, call.at<Result>(output));
  };
  return kernel;
}

template <class T, class Total, bool kWeighs>
Kernel plan_tally_of(int64_t count, int64_t bins) {
  constexpr int64_t kAhead = 32, kCachedBins = 1 << 16;
  std::vector<Slot> inputs{slot_of<int64_t>({count})};
  if (kWeighs) inputs.push_back(slot_of<T>({count}));
  const auto add = [=](const Call& call, int64_t i, int64_t end, Total* totals) {
    const int64_t *numbers = call.at<const int64_t>(0), last = bins, fetched = bins > kCachedBins ? end - kAhead : 0;
    for (const T* weights = call.at<const T>(kWeighs); i < end; ++i) {
      const int64_t number = numbers[i];
      if (number < 0) return number;
      if (i < fetched) __builtin_prefetch(totals + std::min<uint64_t>(numbers[i + kAhead], last), 1);
      totals[std::min(number, last)] += kWeighs ? weights[i] : 1;
    }
    return int64_t{0};
  };
  Kernel kernel = plan_totals<Total, T>(inputs, count, bins, add);
  kernel.can_fail = true;
  return kernel;
}

template <class T>
Kernel plan_histogram_of(int64_t count, int64_t bins) {
  const std::vector<Slot> inputs{slot_of<T>({count}), slot_of<double>({}), slot_of<double>({})};
  return plan_totals<int64_t>(inputs, count, bins, [=](const Call& call, int64_t i, int64_t end, int64_t* totals) {
    const double low = *call.at<const double>(1), high = *call.at<const double>(2), parts = bins;
    for (const T* values = call.at<const T>(0); i < end; ++i) {
      const double value = values[i], place = (value - low) * parts / (high - low);
      ++totals[static_cast<int64_t>(value >= low && value <= high ? std::min(parts - 1, place) : parts)];
    }
    return int64_t{0};
  });
}

}  // namespace

Kernel plan_search(const std::string& dtype, int64_t rows, int64_t size, int64_t count, bool right) {
  const auto run = dtype == "float32"   ? search_rows<float>
                   : dtype == "float64" ? search_rows<double>
                   : dtype == "int32"   ? search_rows<int32_t>
                   : dtype == "int64"   ? search_rows<int64_t>
                                        : nullptr;
  if (!run) refuse("search: cannot search " + dtype + "; use float32, float64, int32 or int64");
  const int64_t item_size = item_size_of(dtype);
  Kernel kernel({slot_of(item_size, {rows, size}), slot_of(item_size, {rows, count})},
                {slot_of<int64_t>({rows, count})});
  kernel.body = [=](const Call& call) { run(call, rows, size, count, right); };
  return kernel;
}

Kernel plan_tally(int64_t count, int64_t bins, const std::optional<std::string>& weights) {
  if (!weights) return plan_tally_of<uint64_t, uint64_t, false>(count, bins);
  if (*weights == "int64") return plan_tally_of<uint64_t, uint64_t, true>(count, bins);
  if (*weights == "float32") return plan_tally_of<float, double, true>(count, bins);
  if (*weights == "float64") return plan_tally_of<double, double, true>(count, bins);
  refuse("tally: the weights must be int64, float32 or float64, not " + *weights);
}

Kernel plan_histogram(const std::string& dtype, int64_t count, int64_t bins) {
  require(bins > 0, "histogram: there must be a bin");
  if (dtype == "float32") return plan_histogram_of<float>(count, bins);
  if (dtype == "float64") return plan_histogram_of<double>(count, bins);
  refuse("histogram: the values must be float32 or float64, not " + dtype);
}

}  // namespace sporo
