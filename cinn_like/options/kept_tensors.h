// Hides the tensors that --keep names from the graph passes, which would rewrite across them.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "hlir/graph.h"

namespace cinn_like {

// Runs `optimize` on the graph with each result of a matching node cut into an output and an input,
// and joins those again. `kept` gets the nodes of the result that hold them.
absl::StatusOr<Graph> OptimizeAroundKept(const Graph& graph,
                                         const std::vector<std::string>& patterns,
                                         absl::FunctionRef<Graph(const Graph&)> optimize,
                                         std::set<NodeId>& kept);

}  // namespace cinn_like
