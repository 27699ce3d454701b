// Turns a group of dots and its tiling into the instructions of a kernel. docs/matmul.md shows how
// the parts fit together.
#pragma once

#include "passes/cuda/rows/schedule.h"
#include "passes/kernel/term_values.h"

namespace cinn_like {

// `block` runs over the tiling's blocks.
void LowerDots(LoweringContext& context, const Group& group, const Schedule& schedule, Expr block);

}  // namespace cinn_like
