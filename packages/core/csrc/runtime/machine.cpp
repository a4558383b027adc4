#include "runtime/machine.h"

#include <unistd.h>
#ifdef __linux__
#include <sched.h>
#include <sys/sysinfo.h>
#endif

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>

namespace sporo {

#ifdef __linux__
namespace {

// The start of a small file, or nothing if it cannot be read.
std::string read_text(const std::string& path) {
  char text[8192];
  std::FILE* file = std::fopen(path.c_str(), "re");
  if (!file) return {};
  const size_t size = std::fread(text, 1, sizeof text, file);
  std::fclose(file);
  return {text, size};
}

// Version 2 keeps the quota and its period in one file, version 1 in two. "max" and -1 mean no limit.
int64_t core_limit_of(const std::string& folder) {
  const std::string text = read_text(folder + "/cpu.max") + read_text(folder + "/cpu.cfs_quota_us") +
                           read_text(folder + "/cpu.cfs_period_us");
  char* rest = nullptr;
  const int64_t quota = std::strtoll(text.c_str(), &rest, 10), period = std::strtoll(rest, nullptr, 10);
  return quota > 0 && period > 0 ? (quota - 1) / period + 1 : INT64_MAX;
}

int64_t memory_limit_of(const std::string& folder) {
  const std::string text = read_text(folder + "/memory.max") + read_text(folder + "/memory.limit_in_bytes");
  const int64_t bytes = std::strtoll(text.c_str(), nullptr, 10);
  return bytes > 0 ? bytes : INT64_MAX;
}

// Any ancestor of the process's group may set the tightest limit, and a container sees its own group as the root.
int64_t cgroup_limit(const std::string& controller, int64_t (*limit_of)(const std::string& folder)) {
  int64_t limit = INT64_MAX;
  const std::string lines = read_text("/proc/self/cgroup");  // each is id:controllers:group
  for (size_t start = 0, end; (end = lines.find('\n', start)) != std::string::npos; start = end + 1) {
    const size_t first = lines.find(':', start), second = lines.find(':', first + 1);
    if (first > end || second > end) continue;
    const std::string controllers = "," + lines.substr(first + 1, second - first - 1) + ",";
    const bool version_2 = controllers == ",,";
    if (!version_2 && controllers.find("," + controller + ",") == std::string::npos) continue;
    const std::string root = version_2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/" + controller;
    for (std::string group = lines.substr(second + 1, end - second - 1);; group.resize(group.rfind('/'))) {
      limit = std::min(limit, limit_of(root + group));
      if (group.find('/') == std::string::npos) break;
    }
  }
  return limit;
}

int affinity_cores() {
  cpu_set_t sets[8];  // room for 8192 cores
  if (sched_getaffinity(0, sizeof sets, sets) == 0) return CPU_COUNT_S(sizeof sets, sets);
  return static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
}

}  // namespace

int available_cores() { return std::clamp<int64_t>(affinity_cores(), 1, cgroup_limit("cpu", core_limit_of)); }

int64_t usable_memory() { return std::min(total_memory(), cgroup_limit("memory", memory_limit_of)); }

int64_t total_memory() {
  struct sysinfo info;
  if (sysinfo(&info) != 0) return int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  return static_cast<int64_t>(info.totalram + info.totalswap) * info.mem_unit;
}

#else

int available_cores() { return std::max(1, static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN))); }
int64_t total_memory() { return int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE); }
int64_t usable_memory() { return total_memory(); }

#endif

int64_t cache_floats() {
#ifdef _SC_LEVEL2_CACHE_SIZE
  static const int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#else
  const int64_t bytes = 0;
#endif
  // A larger cache is shared by several cores.
  return (bytes > 0 ? std::clamp<int64_t>(bytes, 256 << 10, 2 << 20) : 512 << 10) / sizeof(float);
}

}  // namespace sporo
