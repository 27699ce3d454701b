#include "passes/graph/precision.h"

#include "passes/graph/rewriter.h"

namespace cinn_like {

Graph AllowTf32(const Graph& graph) {
  return ReplaceNodes(graph, [&](NodeId id, Rewriter& r) {
    const Node& node = graph[id];
    if (!node.Is<op::Dot>() || node.type.dtype != kF32) return kKeep;
    return r.Add(op::Dot{node.As<op::Dot>()->left, /*tf32=*/true},
                 {r.CopyOf(node.operands[0]), r.CopyOf(node.operands[1])});
  });
}

}  // namespace cinn_like
