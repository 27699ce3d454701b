// Scans and scatters. Each task takes some lines, and goes through their steps in order.
#pragma once

#include "hlir/target.h"
#include "passes/kernel/point.h"
#include "passes/schedule.h"

namespace cinn_like::cpu {

// The lanes take neighbouring lines, if those lie side by side.
RatedSchedule OrderedSchedule(const Group& group, const Cpu& cpu);

void LowerOrdered(LoweringContext& context, const Group& group, const RowSchedule& schedule);

}  // namespace cinn_like::cpu
