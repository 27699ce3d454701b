// Plans that the cost model would not choose, but that must give the same results.
#pragma once

#include "cinn_like/compile.h"
#include "tests/cinn_like/random/draws.h"

namespace cinn_like::random {

// Switches off some graph passes. Then either the planner works with some rules off and some nodes
// kept, or groups are merged and copied wherever MakeGroup allows. Each group takes any of its
// schedules, often with sizes changed as far as --schedule would let a user.
PlannedGraph PlanRandomly(const Graph& graph, const CompileOptions& options, Draws& draws);

}  // namespace cinn_like::random
