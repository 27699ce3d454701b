// The schedules for a group of dots.
#pragma once

#include <vector>

#include "passes/cuda/rows/propose.h"

namespace cinn_like {

// Best first, each with another shape of tile. A dot of plain operands always has some.
std::vector<RatedSchedule> RankTilings(const Group& group, const Target& target,
                                       Libraries libraries);
// Likewise, but with every shape that fits, and no library call.
std::vector<RatedSchedule> RateEveryTileShape(const Group& group, const Target& target);

}  // namespace cinn_like
