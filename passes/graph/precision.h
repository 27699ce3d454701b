// Changes of precision that the user asks for. They apply to the graph as it was read, so that the
// reference evaluator sees them too.
#pragma once

#include "hlir/graph.h"

namespace cinn_like {

// Lets float32 dots round their operands to TF32, which tensor cores take.
Graph AllowTf32(const Graph& graph);

}  // namespace cinn_like
