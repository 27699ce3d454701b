// Groups without dots. To add a schedule, add a heuristic to the list in propose.cc.
#pragma once

#include "passes/cpu/rows/cost.h"
#include "passes/cpu/rows/lane_group.h"

namespace cinn_like::cpu {

// Best first. A group has at least one, unless its segments are too long.
std::vector<RatedSchedule> RankRowSchedules(const Group& group, const Cpu& cpu);

// See Backend::CheckEdited.
absl::StatusOr<RatedSchedule> Check(const Group& group, const Cpu& cpu, const RowSchedule& proposed,
                                    const RowSchedule& edited);

// The loop nests. The lanes run along or across the rows, and a task has whole rows or parts.
void LowerAlongRows(const LaneGroup& group);
void LowerAlongSplitRows(const LaneGroup& group);
void LowerAcrossRows(const LaneGroup& group);
void LowerAcrossSplitRows(const LaneGroup& group);

}  // namespace cinn_like::cpu
