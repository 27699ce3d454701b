// Many more schedules for a launch than the heuristics propose, for holding the cost model against.
#pragma once

#include <vector>

#include "passes/fusion/plan.h"

namespace cinn_like {

// The launch as planned, and then with its other schedules. There are at most `most`.
std::vector<PlannedLaunch> RankedRivals(const PlannedLaunch& launch, size_t most);

// The launch as planned, then with its other schedules, then with those that differ from the best
// few in one factor. There are at most `most`.
std::vector<PlannedLaunch> ManyRivals(const PlannedLaunch& launch, const Gpu& target, size_t most);

}  // namespace cinn_like
