// A planner that ignores cost, so that tests reach groups which today's cost model would not choose
// and tomorrow's may.
#pragma once

#include "passes/fusion/plan.h"

namespace cinn_like {

// Joins the longest runs of FuseOps's groups that MakeGroup allows.
Plan PlanGreedily(const Graph& graph, const Backend& backend, const Restraints& restraints = {});

// groups[first] to groups[last] as one, if that is legal. Neighbours in a topological order cannot
// form a cycle.
std::optional<ScheduledGroup> JoinGroups(const Graph& graph, const Backend& backend,
                                         const std::vector<Group>& groups, size_t first,
                                         size_t last);

}  // namespace cinn_like
