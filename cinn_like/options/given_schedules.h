// Puts the schedules of --schedule into a plan.
#pragma once

#include <vector>

#include "cinn_like/options/controls.h"
#include "passes/fusion/plan.h"

namespace cinn_like {

// Each group that is given one is left with only that schedule, in a launch of its own. Fails if
// one names no group, or does not suit one that it names.
absl::Status ImposeSchedules(const Graph& graph, const std::vector<GivenSchedule>& schedules,
                             const Backend& backend, Plan& plan);

}  // namespace cinn_like
