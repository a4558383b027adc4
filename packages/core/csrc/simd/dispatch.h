// Chooses among the instruction sets at run time.
#pragma once

#include <string>
#include <vector>

#include "simd/routines.h"

namespace sporo::simd {

std::vector<std::string> instruction_sets();
void use_instruction_set(const std::string& name);

// The current choice. A kernel keeps the one that it was planned with.
const Routines& routines();

}  // namespace sporo::simd
