// Turns a group and its schedule into the instructions of a kernel for a CPU.
#pragma once

#include "passes/cpu/rows/lane_group.h"
#include "passes/cuda/rows/schedule.h"

namespace cinn_like {

void LowerForCpu(LoweringContext& context, const Group& group, const Schedule& schedule);

namespace cpu {

// The loop nests. The lanes run along or across the rows, and a task has whole rows or parts.
void LowerAlongRows(const LaneGroup& group);
void LowerAlongSplitRows(const LaneGroup& group);
void LowerAcrossRows(const LaneGroup& group);
void LowerAcrossSplitRows(const LaneGroup& group);

// For a scan or a scatter.
void LowerInOrder(LoweringContext& context, const Group& group, const CpuSchedule& schedule);

}  // namespace cpu
}  // namespace cinn_like
