// Gives each dot the form in which it runs best. The two dots of an attention keep their shapes.
#pragma once

#include "hlir/graph.h"

namespace cinn_like {

// Batch axes along which the right operand repeats become rows, so that tiles span them. It follows
// Simplify, and leaves weights as plain matrices for the passes of fold_weights.h.
Graph FoldBatchesIntoRows(const Graph& graph);

// - A dot with one row, one column or one term reuses nothing, and becomes a sum of products.
// - An operand that is a computed tensor in another order, which no strides describe, gets a copy.
//   Fusion can then store it in that order in the first place.
// Simplify must not follow, as it removes copies.
Graph ShapeDots(const Graph& graph);

}  // namespace cinn_like
