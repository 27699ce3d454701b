// Keeps the promise of op::Dot::kUnrounded by types, so that no plan can break it.
#pragma once

#include "hlir/graph.h"

namespace cinn_like {

// Each such dot gets a float32 result, and the maps that read it work in float32. Their own results
// are 16-bit values again. The operands stay as they are, for tensor cores and libraries.
// It follows the passes that look for a dot's scale and bias, and Simplify must not follow.
Graph WidenSums(const Graph& graph);

}  // namespace cinn_like
