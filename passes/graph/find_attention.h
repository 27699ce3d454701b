// Finds dots whose left operand is a softmax that nothing else reads, and makes each one node, so
// that a kernel can stream over the keys. Fusion then adds the dot that gives the scores.
#pragma once

#include <vector>

#include "hlir/graph.h"

namespace cinn_like {

// Takes a simplified graph. It moves each row's sum, and constant scales of the queries and keys,
// across a dot, so it is for Numerics::kDefault alone.
Graph FindAttention(const Graph& graph);

// For each node, whether it is one of the two dots of an attention that has been found. They can
// share a kernel only as long as they keep their shapes.
std::vector<bool> AttendingDots(const Graph& graph);

}  // namespace cinn_like
