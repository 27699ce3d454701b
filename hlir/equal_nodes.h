// Tells which nodes compute the same value by the same op, for common subexpressions.
#pragma once

#include <cstddef>
#include <vector>

#include "hlir/graph.h"

namespace cinn_like {

// Whether the nodes have the same op and operands, in any order that the op allows.
bool SameComputation(const Node& a, const Node& b);
size_t HashComputation(const Node& node);

// For each node, the first that computes the same expression of the inputs, which may be itself.
std::vector<NodeId> FirstEqualNodes(const Graph& graph);

}  // namespace cinn_like
