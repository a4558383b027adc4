#include "kernels/conv/outliers.h"

namespace sporo::conv {
namespace {

using simd::kDoubling;
using simd::Magnitude;

Magnitude magnitude(float value) { return __builtin_bit_cast(Magnitude, value) & INT32_MAX; }

}  // namespace

bool has_wild_class(const Magnitude* peaks, int64_t classes, int64_t width, int64_t columns) {
  for (int64_t column = 0; column < columns; ++column) {
    Magnitude largest = 0;
    for (int64_t i = 0; i < classes; ++i) largest = std::max(largest, peaks[i * width + column]);
    int dwarfed = 0, zeros = 0;
    for (int64_t i = 0; i < classes; ++i) {
      dwarfed += peaks[i * width + column] < largest - 10 * kDoubling;
      zeros += peaks[i * width + column] == 0;
    }
    if (dwarfed >= 3 && dwarfed > zeros) return true;  // one or two may be small by chance, and zeros are a mask
  }
  return false;
}

bool has_wild_peak(Magnitude* peaks, int64_t count) {
  Magnitude* end = std::remove(peaks, peaks + count, 0);
  if (end == peaks) return false;
  Magnitude* median = peaks + (end - peaks - 1) / 2;
  std::nth_element(peaks, median, end);
  return *median < *std::max_element(median, end) - 6 * kDoubling;
}

bool has_outliers(const FloatFormat& format, const void* values, int64_t count) {
  const auto for_each_size = [&](const auto& visit) {
    format.for_each_part({0, 1, count, count}, [&](const Piece& piece, int64_t) {
      float room[FloatFormat::kRoom];
      const float* floats = format.read(values, piece, room);
      for (int64_t i = 0; i < piece.width; ++i) visit(magnitude(floats[i]));
    });
  };
  Magnitude largest = 0;
  for_each_size([&](Magnitude size) { largest = std::max(largest, size); });
  const Magnitude floor = std::max(largest - 9 * kDoubling, 0);
  int64_t large = 0, nonzero = 0;
  for_each_size([&](Magnitude size) { large += size > floor, nonzero += size > 0; });
  return largest > 0 && (4 * large < 3 * nonzero || 256 * large < count);
}

}  // namespace sporo::conv
