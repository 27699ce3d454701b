// An attention on a CPU. A task takes a tile of queries and streams over their keys, as a GPU's
// block does. Its scores lie turned, with a query in each lane, so nothing is reduced across lanes
// and the keys are read where they lie.
#pragma once

#include "passes/cpu/dots/operands.h"
#include "passes/kernel/term_values.h"

namespace cinn_like {

void LowerCpuAttention(LoweringContext& context, const CpuDotProfile& profile,
                       const CpuTiling& tiling);

}  // namespace cinn_like
