// A scatter whose indices may repeat. Each task takes some entries of the batch, and writes their
// updates one after another.
#pragma once

#include "passes/kernel/point.h"
#include "passes/schedule.h"

namespace cinn_like::cpu {

RatedSchedule OrderedSchedule(const Group& group);

void LowerOrdered(LoweringContext& context, const Group& group, const RowSchedule& schedule);

}  // namespace cinn_like::cpu
