// A sequence runs in one cluster. Its parts pass their results through global memory, and the
// blocks meet between them, which takes less time than a launch.
#pragma once

#include "hlir/target.h"
#include "passes/kernel/point.h"
#include "passes/schedule.h"

namespace cinn_like::cuda {

// Best first, and none unless the group is small.
std::vector<RatedSchedule> RankInSequence(const Group& group, const Gpu& target, bool follows);

int64_t BlocksOfSequence(const PlannedLaunch& launch);
// Starts the inputs and weights of the later parts on their way to L2.
void PrefetchForSequence(LoweringContext& context, const PlannedLaunch& launch);
void LowerSequence(LoweringContext& context, const PlannedLaunch& launch);

}  // namespace cinn_like::cuda
