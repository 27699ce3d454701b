#include <utility>
#include <vector>

#include "passes/graph/passes.h"
#include "passes/graph/strides.h"
#include "passes/graph/weights.h"

namespace cinn_like {
namespace {

// `id`, to be read along its last axis or the one before, with the constants beneath it laid out
// for that. Maps that widen them stay maps.
NodeId LaidOut(NodeId operand, Rewriter& r) {
  return ChangedBeneathMaps(operand, r, [&](NodeId id) {
    if (!IsWeight(id, r)) return kKeep;
    const Strides strides = StridesOf(id, r);
    const int last = r[id].type.rank() - 1;
    const bool transposed = IsStoredTransposed(id, r);
    const bool can_have_vectors = ProvablyDivisible(r[id].type.shape[transposed ? last - 1 : last],
                                                    VectorLength(r[id].type.dtype));
    const bool is_fine = can_have_vectors
                             ? strides.HasVectorsAlong(last) || strides.HasVectorsAlong(last - 1)
                             : strides.is_matrix();
    if (r[strides.source].Is<op::Constant>() && is_fine) return id;
    return transposed ? Transposed(Evaluated(Transposed(id, r), r), r) : Evaluated(id, r);
  });
}

}  // namespace

Graph LayOutWeights(const Graph& graph, Numerics numerics) {
  const std::vector<bool> constant = FromConstants(graph);
  return Rewriter(numerics, {}).Copy(graph, [&](NodeId id, Rewriter& r) {
    const Node& node = graph[id];
    if (!node.Is<op::Dot>()) return kKeep;
    std::vector<NodeId> operands;
    for (NodeId x : node.operands)
      operands.push_back(constant[x] ? LaidOut(r.CopyOf(x), r) : r.CopyOf(x));
    return r.Add(node.op, std::move(operands));
  });
}

}  // namespace cinn_like
