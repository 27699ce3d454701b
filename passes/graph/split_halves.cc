#include <algorithm>
#include <ranges>
#include <vector>

#include "hlir/expr_sizes.h"
#include "passes/graph/find_attention.h"
#include "passes/graph/passes.h"
#include "passes/graph/row_values.h"
#include "passes/graph/rules.h"

namespace cinn_like {
namespace {

// With more rows a launch hardly counts, and tensor copies could not read the weights' halves.
constexpr int64_t kMostRows = 64;

// Whether views take the first and the second half of the node's last axis.
bool IsReadInHalves(const Graph& graph, NodeId id) {
  const Shape& shape = graph[id].type.shape;
  if (shape.empty() || !shape.back().is_constant() || shape.back().value() % 2 != 0) return false;
  const Expr half = shape.back() / 2;
  const auto has_half_from = [&](Expr start) {
    return std::ranges::any_of(graph.consumers(id), [&](NodeId reader) {
      const auto* view = graph[reader].As<op::View>();
      const op::View::Axis along{half, static_cast<int>(shape.size()) - 1, 1};
      return view != nullptr && view->starts.back() == start &&
             std::ranges::count(view->axes, along) > 0;
    });
  };
  return has_half_from(0) && has_half_from(half);
}

// The dot that the node is a few private maps and reshapes from, with a bias perhaps.
NodeId DotBefore(const Graph& graph, NodeId id, int depth = 0) {
  const Node& node = graph[id];
  if (depth > kMaxSteps || (depth > 0 && !IsPrivate(graph, id))) return kKeep;
  if (node.Is<op::Dot>()) return id;
  if (!node.Is<op::Map>() && !node.Is<op::Reshape>() && !KeepsRows(graph, node)) return kKeep;
  for (NodeId operand : node.operands) {
    if (const NodeId dot = DotBefore(graph, operand, depth + 1); dot != kKeep) return dot;
  }
  return kKeep;
}

// One half of each stretch of `length` along the last axis.
NodeId HalfOf(NodeId x, Expr length, int which, Rewriter& r) {
  Shape shape = r[x].type.shape;
  const Expr columns = shape.back();
  shape.back() = columns / length;
  shape.push_back(length);
  op::View half = op::View::Whole(shape);
  half.axes.back().extent = length / 2;
  half.starts.back() = length / 2 * which;
  const NodeId halves = r.Add(half, {r.Reshape(x, shape)});
  shape.pop_back();
  shape.back() = columns / 2;
  return r.Reshape(halves, shape);
}

// The same, computed from that half of the dot's weights.
NodeId HalfFromDot(const Graph& graph, NodeId id, NodeId dot, Expr length, int which, Rewriter& r) {
  const Node& node = graph[id];
  if (!ProvablyDivisible(node.type.shape.back(), length)) return kKeep;
  if (id == dot)
    return r.Add(node.op, {r.CopyOf(node.operands[0]),
                           HalfOf(r.CopyOf(node.operands[1]), length, which, r)});
  std::vector<NodeId> operands = node.operands;
  for (NodeId& x : operands)
    x = DotBefore(graph, x, 1) == dot ? HalfFromDot(graph, x, dot, length, which, r)
                                      : HalfOf(r.CopyOf(x), length, which, r);
  if (node.Is<op::Map>()) return r.Add(node.op, std::move(operands));
  Shape shape = node.type.shape;
  shape.back() = shape.back() / 2;
  return r.Reshape(operands[0], shape);
}

}  // namespace

Graph SplitHalves(const Graph& graph) {
  const std::vector<bool> attending = AttendingNodes(graph);
  const auto dot_for = [&](NodeId id) {
    const NodeId dot = IsReadInHalves(graph, id) ? DotBefore(graph, id) : kKeep;
    if (dot == kKeep || attending[dot] || graph[BeneathViews(graph, id)].IsUnroundedSum())
      return kKeep;
    const Type& type = graph[dot].type;
    return type.rank() == 2 && Typical(type.shape[0]) <= kMostRows ? dot : kKeep;
  };
  if (std::ranges::all_of(std::views::iota(NodeId{0}, graph.size()),
                          [&](NodeId id) { return dot_for(id) == kKeep; }))
    return graph;
  return ReplaceAndComposeViews(graph, [&](NodeId id, Rewriter& r) {
    const NodeId dot = dot_for(id);
    if (dot == kKeep) return kKeep;
    const Type& type = graph[id].type;
    const NodeId low = HalfFromDot(graph, id, dot, type.shape.back(), 0, r);
    return r.Add(op::Concat{type.rank() - 1},
                 {low, HalfFromDot(graph, id, dot, type.shape.back(), 1, r)});
  });
}

}  // namespace cinn_like
