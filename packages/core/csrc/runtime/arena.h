// Sharing one block of memory among values whose lifetimes are known beforehand.
#pragma once

#include <utility>

#include "runtime/shape.h"

namespace sporo {

// The offset of each block, by best fit, and the arena's size. An event takes the block of that number or, if it is
// negative, gives it back.
std::pair<Ints, int64_t> lay_out(const Ints& events, const Ints& sizes);

}  // namespace sporo
