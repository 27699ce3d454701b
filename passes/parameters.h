// A schedule as the named parameters that a user reads and gives. docs/explain.md lists them.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "hlir/status.h"
#include "passes/backend.h"

namespace cinn_like {

using ScheduleParameters = std::map<std::string, std::string>;

// Such as "m=64,n=128,k=256,splits=1,library=false".
std::string ParametersOf(const Schedule& schedule);
// Whether a schedule of this sort has a parameter of each name.
bool HasParameters(const Schedule& schedule, const ScheduleParameters& given);

// The best of the group's `ranked` schedules that has these parameters, or else one changed to have
// them. Fails, with the cause, if lowering could not follow the result or the target not run it.
absl::StatusOr<RatedSchedule> ScheduleWith(const Group& group, const Backend& backend,
                                           std::vector<RatedSchedule> ranked,
                                           const ScheduleParameters& given);

}  // namespace cinn_like
