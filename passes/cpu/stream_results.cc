#include <algorithm>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "passes/cpu/rows/cost.h"
#include "passes/fusion/plan.h"

namespace cinn_like {
namespace {

// Smaller results displace little, and a caller is likely to read them at once.
constexpr int64_t kLeastStreamedBytes = int64_t{128} << 10;

}  // namespace

void StreamResults(const Graph& graph, Plan& plan) {
  // The traffic before each launch, and in all.
  std::vector<double> clock = {0};
  for (const PlannedLaunch& launch : plan.launches)
    clock.push_back(clock.back() + static_cast<double>(BytesMoved(graph, launch)));

  absl::flat_hash_map<NodeId, double> next_read;
  for (size_t i = plan.launches.size(); i-- > 0;) {
    ScheduledGroup& part = plan.launches[i].front();
    int64_t bytes = 0;
    bool is_evicted = true;
    for (const Operand& output : part.group.outputs) {
      const auto read = next_read.find(output.node);
      bytes += output.bytes;
      is_evicted &= (read == next_read.end() ? clock.back() : read->second - clock[i]) >
                    cpu::kSharedCacheBytes;
    }
    for (const Operand& input : part.group.inputs) next_read[input.node] = clock[i];
    for (auto& [schedule, estimate] : part.schedules) {
      if (schedule.cpu && is_evicted && bytes >= kLeastStreamedBytes)
        schedule.cpu->streams = cpu::CanStream(part.group, *schedule.cpu);
    }
  }
}

}  // namespace cinn_like
