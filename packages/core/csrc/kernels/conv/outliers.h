// Finding the values that Winograd's method must not be trusted with.
//
// Its rounding errors follow the largest term of a whole tile, so a huge value swamps results that do not depend on it.
// Sizes are compared as simd::Magnitude, and every verdict follows from the data alone, never from the thread count.
#pragma once

#include "kernels/float_format.h"
#include "runtime/kernel.h"

namespace sporo::conv {

// Whether one class of weights dwarfs several others in some column. `peaks` is (class, column of a panel).
bool has_wild_class(const simd::Magnitude* peaks, int64_t classes, int64_t width, int64_t columns);

// Whether the largest of these peaks dwarfs their median, leaving zeros out. It reorders them.
bool has_wild_peak(simd::Magnitude* peaks, int64_t count);

// Whether the largest of these values dwarfs many of the others, or stands among little but zeros.
bool has_outliers(const FloatFormat& format, const void* values, int64_t count);

}  // namespace sporo::conv
