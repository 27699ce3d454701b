#include "cinn_like/options/given_schedules.h"

#include <algorithm>
#include <set>
#include <utility>

#include "passes/parameters.h"

namespace cinn_like {
namespace {

// A cheap op may be computed in several groups, so those that are named after the node come first.
// A node may also have become groups of several sorts, such as a convolution and its padding.
std::vector<ScheduledGroup*> GroupsFor(const Graph& graph, const GivenSchedule& given, Plan& plan) {
  const auto matches = [&](NodeId id) { return NameMatches(given.node, graph[id].name); };
  std::vector<ScheduledGroup*> found;
  for (PlannedLaunch& launch : plan.launches) {
    for (ScheduledGroup& part : launch) {
      if (std::ranges::any_of(part.group.members, matches)) found.push_back(&part);
    }
  }
  const auto prefer = [&](const auto& is_better) {
    if (std::ranges::any_of(found, is_better)) std::erase_if(found, std::not_fn(is_better));
  };
  prefer([&](const ScheduledGroup* part) {
    return HasParameters(part->schedule(), given.parameters);
  });
  prefer([&](const ScheduledGroup* part) { return matches(part->group.anchor); });
  return found;
}

}  // namespace

absl::Status ImposeSchedules(const Graph& graph, const std::vector<GivenSchedule>& schedules,
                             const Backend& backend, Plan& plan) {
  if (schedules.empty()) return absl::OkStatus();
  std::set<const ScheduledGroup*> imposed;
  for (const GivenSchedule& given : schedules) {
    const std::vector<ScheduledGroup*> parts = GroupsFor(graph, given, plan);
    if (parts.empty()) return NoNodeMatches("schedule", given.node, graph);
    for (ScheduledGroup* part : parts) {
      // Where there is packing, the group may have been left only its packed schedules.
      const absl::StatusOr<RatedSchedule> rated =
          ScheduleWith(part->group, backend,
                       backend.capabilities().packs ? backend.Rank(part->group, Backend::kAlone)
                                                    : part->schedules,
                       given.parameters);
      RETURN_IF_ERROR(Within(absl::StrCat("--schedule: '", graph[part->group.anchor].name, "'"),
                             rated.status()));
      part->schedules = {*rated};
      imposed.insert(part);
    }
  }

  std::vector<PlannedLaunch> launches;
  for (PlannedLaunch& launch : plan.launches) {
    const auto is_imposed = [&](const ScheduledGroup& part) { return imposed.contains(&part); };
    const bool comes_apart = IsSequence(launch) && std::ranges::any_of(launch, is_imposed);
    PlannedLaunch rest;
    for (ScheduledGroup& part : launch) {
      if (comes_apart && !is_imposed(part))
        part.schedules = backend.Rank(part.group, Backend::kAlone);
      if (comes_apart) part.follows = false;
      (comes_apart || is_imposed(part) ? launches.emplace_back() : rest).push_back(std::move(part));
    }
    if (!rest.empty()) launches.push_back(std::move(rest));
  }
  plan.launches = std::move(launches);
  return absl::OkStatus();
}

}  // namespace cinn_like
