// Turns a scan or a scatter and its schedule into the instructions of a kernel.
#pragma once

#include "passes/cuda/rows/schedule.h"
#include "passes/kernel/term_values.h"

namespace cinn_like {

Expr OrderedBlocks(const Graph& graph, const Group& group, const Schedule& schedule);
// `block` runs over those.
void LowerOrdered(LoweringContext& context, const Group& group, const Schedule& schedule,
                  Expr block);

// What changes nothing when it is folded in, not even the sign of a zero.
Scalar ScanIdentity(Combiner combiner, DType dtype);

}  // namespace cinn_like
