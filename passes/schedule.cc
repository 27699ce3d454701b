#include "passes/schedule.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace cinn_like {

std::string ToString(const Schedule& schedule) {
  return std::visit([](const auto& record) { return record.ToString(); }, schedule);
}

bool CallsLibrary(const Schedule& schedule) { return WithoutLibrary(schedule) != schedule; }

Schedule WithoutLibrary(Schedule schedule) {
  const auto clear = [](auto& record) {
    if constexpr (requires { record.library; }) record.library = false;
  };
  std::visit(clear, schedule);
  return schedule;
}

std::vector<Operand> ScheduledGroup::InputTraffic() const {
  const auto traffic = [&](const auto& record) {
    if constexpr (requires { record.residence; })
      return cinn_like::InputTraffic(group, record.residence);
    return group.inputs;
  };
  return std::visit(traffic, schedule());
}

int64_t BytesMoved(const Graph& graph, const PlannedLaunch& launch) {
  int64_t bytes = 0;
  absl::flat_hash_map<NodeId, int64_t> counted;
  for (const ScheduledGroup& part : launch) {
    const Group& group = part.group;
    for (const Operand& output : group.outputs) bytes += output.bytes;
    const std::vector<Operand> traffic = part.InputTraffic();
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

double EstimatedMicroseconds(absl::Span<const Estimate> side_by_side) {
  // The parts hide each other's latencies, all but the longest.
  double throughput = 0;
  double latency = 0;
  for (const Estimate& estimate : side_by_side) {
    throughput += estimate.throughput_microseconds;
    latency = std::max(latency, estimate.microseconds - estimate.throughput_microseconds);
  }
  return throughput + latency;
}

double EstimatedMicroseconds(const PlannedLaunch& launch) {
  if (IsSequence(launch))
    return std::transform_reduce(launch.begin(), launch.end(), 0.0, std::plus(),
                                 std::mem_fn(&ScheduledGroup::microseconds));
  absl::InlinedVector<Estimate, 4> estimates;
  for (const ScheduledGroup& part : launch) estimates.push_back(part.schedules.front().estimate);
  return EstimatedMicroseconds(estimates);
}

}  // namespace cinn_like
