#include "cinn_like/generate/repeated_launches.h"

#include <algorithm>

#include "passes/group/subgraph.h"

namespace cinn_like {

RepeatedLaunches::Key RepeatedLaunches::KeyOf(const PlannedLaunch& launch,
                                              const LowerOptions& options) {
  Key key = {{options.may_guard ? 1 : 0}, {}};
  auto& [numbers, sizes] = key;
  // The parts may share tensors.
  absl::flat_hash_map<NodeId, int> first_seen;
  for (const ScheduledGroup& part : launch) {
    const Group& group = part.group;
    const GroupRequest request = RequestOf(group);
    const Subgraph subgraph(graph_, request);
    std::ranges::copy(subgraph.Structure(request, classes_, /*constants=*/true),
                      std::back_inserter(numbers));
    for (const Subgraph::Entry& entry : subgraph.entries()) {
      const NodeId id = entry.id;
      const bool checks = !entry.loaded && graph_[id].ChecksIndices();
      // A kernel has the number of each of its faults, so a gather is like no other.
      numbers.insert(
          numbers.end(),
          {first_seen.try_emplace(id, first_seen.size()).first->second, checks ? id : kNoNode,
           options.rounded[id] && !entry.loaded ? 1 : 0, IsComputed(graph_[id]) ? 1 : 0,
           static_cast<int>(std::ranges::count(options.in_place, id))});
    }
    numbers.push_back(static_cast<int>(group.conditions.size()));
    sizes.insert(sizes.end(), group.conditions.begin(), group.conditions.end());
    sizes.insert(sizes.end(), {group.rows, group.length, group.dot ? group.dot->m : 1});
  }
  return key;
}

BuiltLaunch RepeatedLaunches::FindOrBuild(const PlannedLaunch& launch, const LowerOptions& options,
                                          absl::FunctionRef<BuiltLaunch()> build) {
  std::vector<Schedule> schedules;
  for (const ScheduledGroup& part : launch) schedules.push_back(part.schedule());
  std::vector<Known>& alike = known_[KeyOf(launch, options)];
  const auto found = std::ranges::find(alike, schedules, &Known::schedules);
  if (found == alike.end()) return alike.emplace_back(Known{std::move(schedules), build()}).built;
  BuiltLaunch built = found->built;
  built.lowered.tensors = TensorsOf(launch);
  return built;
}

}  // namespace cinn_like
