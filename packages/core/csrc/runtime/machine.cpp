#include "runtime/machine.h"

#include <unistd.h>
#ifdef __linux__
#include <sched.h>
#include <sys/sysinfo.h>
#endif

#include <algorithm>
#include <climits>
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
int quota_of(const std::string& folder) {
  const std::string text = read_text(folder + "/cpu.max") + read_text(folder + "/cpu.cfs_quota_us") +
                           read_text(folder + "/cpu.cfs_period_us");
  char* rest = nullptr;
  const long long quota = std::strtoll(text.c_str(), &rest, 10), period = std::strtoll(rest, nullptr, 10);
  if (quota <= 0 || period <= 0) return INT_MAX;
  return static_cast<int>(std::min<long long>((quota - 1) / period + 1, INT_MAX));
}

// Any ancestor may set the limit, and a container sees its own group as the root.
int tightest_quota(const std::string& root, std::string group) {
  int cores = quota_of(root);
  for (; group.size() > 1 && group[0] == '/'; group.resize(group.rfind('/'))) {
    cores = std::min(cores, quota_of(root + group));
  }
  return cores;
}

int cgroup_cores() {
  int cores = INT_MAX;
  const std::string lines = read_text("/proc/self/cgroup");  // each is id:controllers:group
  for (size_t start = 0, end; (end = lines.find('\n', start)) != std::string::npos; start = end + 1) {
    const size_t first = lines.find(':', start), second = lines.find(':', first + 1);
    if (first > end || second > end) continue;
    const std::string controllers = "," + lines.substr(first + 1, second - first - 1) + ",";
    const std::string group = lines.substr(second + 1, end - second - 1);
    if (controllers == ",,") cores = std::min(cores, tightest_quota("/sys/fs/cgroup", group));
    if (controllers.find(",cpu,") != std::string::npos) {
      cores = std::min(cores, tightest_quota("/sys/fs/cgroup/cpu", group));
    }
  }
  return cores;
}

int affinity_cores() {
  cpu_set_t sets[8];  // room for 8192 cores
  if (sched_getaffinity(0, sizeof sets, sets) == 0) return CPU_COUNT_S(sizeof sets, sets);
  return static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
}

}  // namespace

int available_cores() { return std::max(1, std::min(affinity_cores(), cgroup_cores())); }

int64_t total_memory() {
  struct sysinfo info;
  if (sysinfo(&info) != 0) return int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  return static_cast<int64_t>(info.totalram + info.totalswap) * info.mem_unit;
}

#else

int available_cores() { return std::max(1, static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN))); }
int64_t total_memory() { return int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE); }

#endif

}  // namespace sporo
