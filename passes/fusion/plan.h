// Fusion: from a graph to the launches that compute it.
#pragma once

#include <optional>
#include <vector>

#include "passes/fusion/conditions.h"

namespace cinn_like {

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
  // For the storage of some outputs, an input that may be overwritten even by a run that fails.
  absl::flat_hash_map<NodeId, NodeId> in_place;
};

// Takes a graph from PrepareForFusion. The same graph and back end always give the same plan.
Plan PlanFusion(const Graph& graph, const Backend& backend, const Restraints& restraints = {});

// The passes of PlanFusion, in order. Groups always come after those that they read.

// Absorbs each op into its reader where that is certain to pay, in linear time.
std::vector<GroupRequest> FuseOps(const Graph& graph, const Policy& policy);

// Merges groups, the largest estimated saving first, while any merge saves time.
std::vector<ScheduledGroup> MergeGroups(const Graph& graph,
                                        const std::vector<GroupRequest>& requests,
                                        const Policy& policy, std::vector<Cut>& cuts);

// Lets independent groups share launches, where that is estimated to be faster.
std::vector<PlannedLaunch> PackGroups(std::vector<ScheduledGroup> groups, const Policy& policy);

// Lets a small group run at the end of the launch that it reads, where that is estimated to be
// faster.
std::vector<PlannedLaunch> SequenceLaunches(std::vector<PlannedLaunch> launches,
                                            const Policy& policy);

// The launches that stand in for a planned one, at sizes where its conditions fail. The first may
// be for a single token, and `launch` then gets the condition that it has more rows. The others
// each assume less than `launch`, and the last assumes nothing. There are none for a launch that
// has no conditions, and nothing comes back if it has no schedule without them.
std::optional<std::vector<PlannedLaunch>> StandInsFor(PlannedLaunch& launch,
                                                      const Backend& backend);
// Likewise, for sizes past 32-bit indices.
PlannedLaunch ForAnySize(PlannedLaunch unguarded, const Backend& backend);

}  // namespace cinn_like
