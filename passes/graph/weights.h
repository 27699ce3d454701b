// Values that a few ops compute from constants alone, and that the compiler can so work out itself.
#pragma once

#include <optional>
#include <vector>

#include "passes/graph/rewriter.h"

namespace cinn_like {

// Whether `id` is such a value, and would take little more room than its constants do. A quantised
// weight is not, once it has been widened.
bool IsWeight(NodeId id, const Rewriter& r);

// Its elements, whatever their number. Nothing if it is no such value, or does not fit in memory.
std::optional<Tensor> ValueOfWeight(NodeId id, const Rewriter& r);

// A constant with its elements, or `id` itself if there are none to be had.
NodeId Evaluated(NodeId id, Rewriter& r);

// `matrix` with its last two axes swapped.
NodeId Transposed(NodeId matrix, Rewriter& r);

// Whether a weight is best stored so. It follows how it is stored now, unless only the other way
// gives rows of whole vectors.
bool IsStoredTransposed(NodeId matrix, const Rewriter& r);

// Applies `change` to `id`. Where it gives kKeep for a view of a map, it is applied instead to that
// view of each of the map's operands, and so on down.
NodeId ChangedBeneathMaps(NodeId id, Rewriter& r, absl::FunctionRef<NodeId(NodeId)> change,
                          int depth = 0);

// For each node, whether no input has a part in it.
std::vector<bool> FromConstants(const Graph& graph);

// The greatest magnitude among the finite elements of a float32 tensor.
float GreatestFinite(const Tensor& tensor);

}  // namespace cinn_like
