// The reference evaluator's branches and loops.
#pragma once

#include "absl/functional/function_ref.h"
#include "hlir/graph.h"

namespace cinn_like {

// Runs a graph that has structure. `evaluate` takes each part between its steps, with every size
// known.
absl::StatusOr<NamedTensors> RunSteps(
    const Graph& graph, const NamedTensors& inputs,
    absl::FunctionRef<absl::StatusOr<NamedTensors>(const Graph&, const NamedTensors&)> evaluate);

}  // namespace cinn_like
