#include <algorithm>
#include <optional>
#include <vector>

#include "passes/graph/passes.h"
#include "passes/graph/row_values.h"

namespace cinn_like {

Graph WidenSums(const Graph& graph) {
  if (std::ranges::none_of(graph.nodes(), &Node::IsUnroundedSum)) return graph;
  // The float32 form of each unrounded sum, and of what only moves or negates one.
  std::vector<NodeId> wide(graph.size(), kKeep);
  return ReplaceNodes(graph, [&](NodeId id, Rewriter& r) {
    const Node& node = graph[id];
    const DType dtype = node.type.dtype;
    if (node.IsUnroundedSum()) {
      op::Dot dot = *node.As<op::Dot>();
      dot.sum = op::Dot::kWide;
      wide[id] = r.Add(dot, r.OperandsOf(node));
      return r.Narrowed(wide[id], dtype);
    }
    if (std::ranges::all_of(node.operands, [&](NodeId x) { return wide[x] == kKeep; }))
      return kKeep;
    if (IsView(node) || node.Is(ScalarOp::kNeg)) {
      wide[id] = r.Add(node.op, {wide[node.operands[0]]});
      return kKeep;
    }
    if (!node.Is<op::Map>()) return kKeep;
    if (node.Is(ScalarOp::kCast)) {
      const NodeId sum = wide[node.operands[0]];
      return dtype == kF32 ? sum : r.Cast(sum, dtype);
    }
    std::vector<NodeId> operands;
    for (NodeId x : node.operands) {
      const NodeId copy = r.CopyOf(x);
      const std::optional<Scalar> splat = r.SplatValue(copy);
      operands.push_back(wide[x] != kKeep              ? wide[x]
                         : r[copy].type.dtype == kBool ? copy
                         : splat ? r.Splat(splat->CastTo(kF32), node.type.shape)
                                 : r.Cast(copy, kF32));
    }
    const NodeId result = r.Add(node.op, operands);
    return dtype == kBool ? result : r.Narrowed(result, dtype);
  });
}

}  // namespace cinn_like
