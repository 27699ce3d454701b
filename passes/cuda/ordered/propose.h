// The schedule for a scan or a scatter. Its `rows` are the lines of OrderedAxes. For a scan,
// `inner` says how many threads share a line; for a scatter, how many threads and blocks share out
// the rows of each column.
#pragma once

#include <vector>

#include "passes/cuda/rows/propose.h"

namespace cinn_like {

// One, or none for a group that is to share a launch.
std::vector<RatedSchedule> RankOrderedSchedules(const Group& group, const Target& target,
                                                Company company);

}  // namespace cinn_like
