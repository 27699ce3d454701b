#include "passes/fusion/plan.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "passes/analysis/guards.h"

namespace cinn_like {

ScheduledGroup ScheduleAlone(Group group, const Target& target, Libraries libraries) {
  ScheduledGroup alone{std::move(group)};
  // A CPU's vectors need no alignment, and its rows no room on chip.
  const Assumptions assumptions{
      .aligned = !target.cpu, .bounded = !target.cpu, .unstretched = true};
  if (std::optional<Group> guarded = Guarded(alone.group, assumptions))
    alone.unguarded = std::exchange(alone.group, *std::move(guarded));
  alone.schedules = RankSchedules(alone.group, target, Company::kAlone, libraries);
  return alone;
}

Plan PlanFusion(const Graph& graph, const Target& target, Libraries libraries,
                const Restraints& restraints) {
  Plan plan;
  std::vector<Group> groups =
      MergeGroups(graph, FuseOps(graph, restraints), target, libraries, restraints, plan.cuts);
  plan.launches = PackGroups(std::move(groups), target, libraries, restraints);
  if (target.cpu) StreamResults(graph, plan);
  return plan;
}

int64_t BytesMoved(const Graph& graph, const PlannedLaunch& launch) {
  int64_t bytes = 0;
  absl::flat_hash_map<NodeId, int64_t> counted;
  for (const ScheduledGroup& part : launch) {
    const Group& group = part.group;
    for (const Operand& output : group.outputs) bytes += output.bytes;
    const std::vector<Operand> traffic = InputTraffic(group, part.schedule().residence);
    for (size_t i = 0; i < traffic.size(); ++i) {
      // The first reading of an element counts once for the whole launch.
      const auto [node, once] = group.inputs[i];
      const int64_t first = std::min(once, TypicalBytes(graph[node]) - counted[node]);
      counted[node] += first;
      bytes += first + traffic[i].bytes - once;
    }
  }
  return bytes;
}

double EstimatedMicroseconds(const PlannedLaunch& launch) {
  // The parts hide each other's latencies, all but the longest.
  double throughput = 0;
  double latency = 0;
  for (const ScheduledGroup& part : launch) {
    const Estimate& estimate = part.schedules.front().estimate;
    throughput += estimate.throughput_microseconds;
    latency = std::max(latency, estimate.microseconds - estimate.throughput_microseconds);
  }
  return throughput + latency;
}

}  // namespace cinn_like
