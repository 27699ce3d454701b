// The reference evaluator: the definition of what a graph computes. It shares no code with
// lowering, so that the two cannot agree by making the same mistake.
#pragma once

#include "hlir/graph.h"
#include "hlir/tensor.h"

namespace cinn_like {

// Returns the outputs in the graph's order. Every extent must be constant.
//
// Under Numerics::kStrict every node is rounded to its type. Under kDefault a 16-bit float node
// keeps float32 precision, unless it is a cast, an output, or a node whose elements an output only
// moves or picks the extremes of; those are rounded for all their readers. Reductions and dots
// accumulate in double and round once. Approximations are never used, and nodes that no output
// needs are not run.
//
// A bfloat16 input may be given as float32. Inputs that the graph lacks are ignored.
absl::StatusOr<NamedTensors> Evaluate(const Graph& graph, const NamedTensors& inputs,
                                      Numerics numerics = Numerics::kDefault);

}  // namespace cinn_like
