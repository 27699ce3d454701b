// Turns a group of dots and its tiling into the instructions of a kernel for a CPU.
#pragma once

#include "passes/cuda/rows/schedule.h"
#include "passes/kernel/term_values.h"

namespace cinn_like {

void LowerCpuDots(LoweringContext& context, const Group& group, const Schedule& schedule);

}  // namespace cinn_like
