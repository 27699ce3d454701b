#include "hlir/cores.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>

namespace cinn_like {
namespace {

// The folder of the process's group in the second version of control groups, below their root.
std::filesystem::path OwnGroup(const std::filesystem::path& root) {
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    if (line.starts_with("0::/")) return line.substr(4);
  }
  return {};
}

// Busy threads beyond a container's quota would get all of them paused for the rest of a period.
int64_t WithinQuota(int64_t cores, const std::filesystem::path& root) {
  const auto limit = [&](std::istream& quotas, std::istream& periods) {
    int64_t quota = 0, period = 0;
    if (quotas >> quota && periods >> period && quota > 0 && period > 0)
      cores = std::min(cores, (quota + period - 1) / period);
  };
  const std::filesystem::path groups = root / "sys/fs/cgroup";
  for (std::filesystem::path group = OwnGroup(root);; group = group.parent_path()) {
    std::ifstream both(groups / group / "cpu.max");
    limit(both, both);
    if (group.empty()) break;
  }
  std::ifstream quota(groups / "cpu/cpu.cfs_quota_us"), period(groups / "cpu/cpu.cfs_period_us");
  limit(quota, period);
  return cores;
}

}  // namespace

int UsableCores(const std::string& root) {
  cpu_set_t allowed;
  const int64_t cores = sched_getaffinity(getpid(), sizeof allowed, &allowed) == 0
                            ? CPU_COUNT(&allowed)
                            : std::thread::hardware_concurrency();
  return static_cast<int>(std::max<int64_t>(WithinQuota(cores, root), 1));
}

}  // namespace cinn_like
