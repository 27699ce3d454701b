// The reference evaluator: the definition of what a graph computes. It shares no code with
// lowering, so that the two cannot agree by making the same mistake.
#pragma once

#include "hlir/graph.h"
#include "hlir/tensor.h"

namespace cinn_like {

// Returns the outputs in the graph's order. Every extent must be constant.
absl::StatusOr<NamedTensors> Evaluate(const Graph& graph, const NamedTensors& inputs,
                                      Numerics numerics = Numerics::kDefault);

}  // namespace cinn_like
