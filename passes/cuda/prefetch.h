// A kernel may start while the launch before it still runs. Its weights depend on nothing, so it
// can ask for the first of them before it waits.
#pragma once

#include "passes/kernel/point.h"
#include "passes/schedule.h"

namespace cinn_like::cuda {

// Whether a group takes as long as it takes to read its weights, as for a token of a language
// model.
bool StreamsWeights(const Graph& graph, const Group& group);

// Brings into L2 those that the block reads first.
void PrefetchWeights(LoweringContext& context, const Group& group, const RowSchedule& schedule,
                     Expr block);
void PrefetchWeights(LoweringContext& context, const Group& group, const Tiling& tiling,
                     Expr block);

}  // namespace cinn_like::cuda
