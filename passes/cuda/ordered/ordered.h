// Scans and scatters. For a scan, a schedule's `inner` says how many threads share a line; for a
// scatter, how many threads and blocks share out the rows of each column.
#pragma once

#include "hlir/target.h"
#include "passes/kernel/point.h"
#include "passes/schedule.h"

namespace cinn_like::cuda {

RatedSchedule OrderedSchedule(const Group& group, const Gpu& target);

// `block` runs over the schedule's blocks.
void LowerOrdered(LoweringContext& context, const Group& group, const RowSchedule& schedule,
                  Expr block);

}  // namespace cinn_like::cuda
