// Finds dots whose left operand is a softmax that nothing else reads, maybe after dropout, and
// gives the softmax the one form that a kernel can compute as it streams over the keys. Fusion does
// the rest.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "hlir/attention_form.h"
#include "hlir/graph.h"

namespace cinn_like {

// The form is exp(x - maximum) / sum, where those two are the results of one reduction, and are
// shared with whatever else reads them. `fuses` is asked with the most columns that the dot can
// have. Takes a simplified graph. It also moves constant scales of the queries and keys across
// their dot, so it is for Numerics::kDefault alone.
Graph FindAttention(const Graph& graph, absl::FunctionRef<bool(int64_t columns)> fuses);

// Exporters hide a key with the lowest finite float, but a kernel may skip only those that are
// -inf. In an attention whose only mask depends on positions alone, and provably leaves every query
// the first key or its own, replaces the lowest float by -inf. That matters only to scores that are
// infinite or about 65,000 apart, so it is for Numerics::kDefault. It follows FindAttention.
Graph HardenMasks(const Graph& graph);

class Rewriter;

// Whether `id` is a dot, perhaps scaled, and so has no mask of its own.
bool IsProduct(NodeId id, const Rewriter& r);

// In an attention with few queries whose mask is data, finds the last key that the mask lets
// through, and hides those after it once more in a form that a kernel can stop at. The same liberty
// as HardenMasks applies.
Graph BoundKeys(const Graph& graph);

struct FoundSoftmax {
  NodeId scores = 0;
  // Their maximum, and their sum of exponentials.
  std::array<NodeId, 2> statistics = {};
  // From the dot's operand down to the difference of the scores and their maximum.
  std::vector<NodeId> path;
  // All from the scores to the dot.
  std::vector<NodeId> nodes;
  // What says which weights are dropped. These are not among the `nodes`.
  std::vector<NodeId> masks;
  // Whether nothing else reads any of them.
  bool is_private = true;
};
// The softmax of that form which the node multiplies, if it is a dot.
std::optional<FoundSoftmax> SoftmaxBefore(const Graph& graph, NodeId dot);

// For each node, whether it is one of the two dots of an attention, or part of its softmax. They
// can share a kernel only as long as they keep their shapes.
std::vector<bool> AttendingNodes(const Graph& graph);

}  // namespace cinn_like
