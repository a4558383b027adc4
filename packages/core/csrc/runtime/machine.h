// What the operating system lets this process use.
#pragma once

#include <cstdint>

namespace sporo {

int available_cores();    // allowed by CPU affinity and by the cgroup quota
int64_t total_memory();   // bytes of physical memory and swap
int64_t usable_memory();  // the same, or the cgroup's limit if that is lower
int64_t cache_floats();   // that fit in one core's second-level cache

}  // namespace sporo
