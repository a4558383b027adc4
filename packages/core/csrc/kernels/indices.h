#pragma once

#include <stdexcept>

#include "runtime/shape.h"

namespace sporo {

// An IndexError such as "label 7 is outside [0, 5)".
[[noreturn]] inline void outside_range(const char* noun, int64_t value, int64_t low, int64_t high) {
  throw std::out_of_range(std::string(noun) + " " + std::to_string(value) + " is outside [" + std::to_string(low) +
                          ", " + std::to_string(high) + ")");
}

}  // namespace sporo
