// Fusion: from a graph to the launches that compute it.
#pragma once

#include <optional>
#include <vector>

#include "hlir/target.h"
#include "passes/cuda/rows/propose.h"
#include "passes/fusion/conditions.h"
#include "passes/group/group.h"

namespace cinn_like {

struct ScheduledGroup {
  Group group;
  // Best first, and never empty. The others are there for when the first one spills.
  std::vector<RatedSchedule> schedules;
  // If `group` has conditions, this is the same without them.
  std::optional<Group> unguarded;

  const Schedule& schedule() const { return schedules.front().schedule; }
  double microseconds() const { return schedules.front().estimate.microseconds; }
};

// Ranks the schedules of a group, under the conditions that suit its typical sizes. There may be
// none.
ScheduledGroup ScheduleAlone(Group group, const Target& target, Libraries libraries);

// One or more independent groups, side by side in one grid.
using PlannedLaunch = std::vector<ScheduledGroup>;

// Two groups that stayed apart, each named by a node: for a vertical cut, the tensor that goes
// through global memory and the node that reads it.
struct Cut {
  Relation relation;
  NodeId first;
  NodeId second;
  Refusal refusal;
  // A tensor that the second group stores. `first` is one that the first does.
  NodeId second_store = kNoNode;
};

struct Plan {
  // In the order in which they run.
  std::vector<PlannedLaunch> launches;
  std::vector<Cut> cuts;
};

// Takes a graph from PrepareForFusion. The same graph and target always give the same plan.
Plan PlanFusion(const Graph& graph, const Target& target, Libraries libraries = Libraries::kUnused,
                const Restraints& restraints = {});

// The passes of PlanFusion, in order. Groups always come after those that they read.

// Absorbs each op into its reader where that is certain to pay, in linear time.
std::vector<GroupRequest> FuseOps(const Graph& graph, const Restraints& restraints = {});
// Merges groups, the largest estimated saving first, while any merge saves time.
std::vector<Group> MergeGroups(const Graph& graph, const std::vector<GroupRequest>& requests,
                               const Target& target, Libraries libraries,
                               const Restraints& restraints, std::vector<Cut>& cuts);
// Schedules the groups, and lets independent ones share launches.
std::vector<PlannedLaunch> PackGroups(std::vector<Group> groups, const Target& target,
                                      Libraries libraries = Libraries::kUnused,
                                      const Restraints& restraints = {});
// The part of that for independent groups of dots.
void PackDots(std::vector<ScheduledGroup> dots, const Restraints& restraints,
              std::vector<PlannedLaunch>& launches);

// On a CPU, lets results go around the caches if they would leave those before they are next used.
void StreamResults(const Graph& graph, Plan& plan);

// The launch's global memory traffic as docs/command_line.md defines it, without its workspace.
int64_t BytesMoved(const Graph& graph, const PlannedLaunch& launch);
double EstimatedMicroseconds(const PlannedLaunch& launch);

}  // namespace cinn_like
