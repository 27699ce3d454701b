#include "tests/cinn_like/greedy_plan.h"

#include <algorithm>
#include <optional>

#include "passes/group/prepare.h"

namespace cinn_like {

std::optional<ScheduledGroup> JoinGroups(const Graph& graph, const Backend& backend,
                                         const std::vector<Group>& groups, size_t first,
                                         size_t last) {
  std::vector<bool> needed(graph.size());
  for (const Output& output : graph.outputs()) needed[StorageOf(graph, output.node)] = true;
  for (size_t later = last + 1; later < groups.size(); ++later) {
    for (const Operand& input : groups[later].inputs) needed[input.node] = true;
  }
  GroupRequest request{.allow_cross_row = true};
  for (size_t i = first; i <= last; ++i) {
    for (NodeId member : groups[i].members) request.members.push_back(member);
    for (const Operand& output : groups[i].outputs) {
      if (needed[output.node]) request.stores.push_back(output.node);
    }
  }
  std::sort(request.members.begin(), request.members.end());
  request.members.erase(std::unique(request.members.begin(), request.members.end()),
                        request.members.end());
  std::sort(request.stores.begin(), request.stores.end());
  if (request.stores.empty()) return std::nullopt;

  for (size_t i = first; i <= last; ++i) {
    request.anchor = groups[i].anchor;
    const OrRefusal<Group> made = MakeGroup(graph, request);
    const Group* group = std::get_if<Group>(&made);
    if (group == nullptr) continue;
    OrRefusal<ScheduledGroup> joined = backend.ScheduleAlone(graph, *group);
    if (auto* scheduled = std::get_if<ScheduledGroup>(&joined)) return std::move(*scheduled);
  }
  return std::nullopt;
}

Plan PlanGreedily(const Graph& graph, const Backend& backend, const Restraints& restraints) {
  std::vector<Group> groups;
  for (const GroupRequest& request : FuseOps(graph, {backend, restraints}))
    groups.push_back(std::get<Group>(MakeGroup(graph, request)));
  Plan plan;
  for (size_t first = 0, last = 0; first < groups.size(); first = last + 1) {
    std::optional<ScheduledGroup> joined;
    for (last = groups.size(); !joined;) joined = JoinGroups(graph, backend, groups, first, --last);
    plan.launches.push_back({*std::move(joined)});
  }
  return plan;
}

}  // namespace cinn_like
