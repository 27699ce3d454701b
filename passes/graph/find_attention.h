// Finds dots whose left operand is a softmax that nothing else reads, and makes each one node, so
// that a kernel can stream over the keys. Fusion then adds the dot that gives the scores.
#pragma once

#include <optional>

#include "hlir/graph.h"

namespace cinn_like {

// Takes a simplified graph. It moves each row's sum, and constant scales of the queries and keys,
// across a dot, so it is for Numerics::kDefault alone.
Graph FindAttention(const Graph& graph);

// The dot from which `scores` is computed element by element, if nothing else reads what is
// between.
std::optional<NodeId> DotBehindScores(const Graph& graph, NodeId scores);

}  // namespace cinn_like
