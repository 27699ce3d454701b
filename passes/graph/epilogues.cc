#include "passes/graph/epilogues.h"

#include <algorithm>
#include <utility>

#include "passes/graph/find_attention.h"
#include "passes/graph/row_values.h"
#include "passes/graph/weights.h"

namespace cinn_like {
namespace {

NodeId CopyWithin(const Graph& graph, NodeId id, int& budget, Rewriter& r) {
  if (--budget < 0) return kKeep;
  std::vector<NodeId> operands = graph[id].operands;
  for (NodeId& operand : operands) operand = CopyWithin(graph, operand, budget, r);
  return r.Add(graph[id].op, std::move(operands));
}

}  // namespace

Epilogues::Epilogues(const Graph& graph)
    : graph_(graph), constant_(FromConstants(graph)), attending_(AttendingNodes(graph)) {}

bool Epilogues::HasWeights(NodeId id) const {
  const Node& node = graph_[id];
  return node.Is<op::Dot>() && !attending_[id] && node.type.rank() == 2 &&
         IsFloat(node.type.dtype) && constant_[node.operands[1]] &&
         node.type.shape[1].is_constant() && node.type.shape[1] != 1;
}

NodeId Epilogues::Next(NodeId id) const {
  return IsPrivate(graph_, id) ? graph_.consumers(id)[0] : kKeep;
}

NodeId Epilogues::ColumnOperand(NodeId id, NodeId x) const {
  const Node& node = graph_[id];
  if (!node.Is<op::Map>() || node.operands.size() != 2) return kKeep;
  const NodeId other = node.operands[node.operands[0] == x ? 1 : 0];
  if (!constant_[other]) return kKeep;
  if (node.type.elements() == node.type.shape.back()) return other;
  const auto* view = graph_[other].As<op::View>();
  const auto repeats = [](const op::View::Axis& axis) { return axis.step == 0; };
  return view != nullptr && std::all_of(view->axes.begin(), view->axes.end() - 1, repeats) ? other
                                                                                           : kKeep;
}

NodeId CopyAhead(const Graph& graph, NodeId id, Rewriter& r) {
  int budget = 4 * kMaxSteps;
  return CopyWithin(graph, id, budget, r);
}

NodeId FirstRow(const Graph& graph, NodeId columns, Rewriter& r) {
  const Node& node = graph[columns];
  const auto* view = node.As<op::View>();
  if (view == nullptr) return r.Reshape(CopyAhead(graph, columns, r), {node.type.shape.back()});
  return r.Add(op::View{{view->axes.back()}, view->starts},
               {CopyAhead(graph, node.operands[0], r)});
}

NodeId Spread(NodeId vector, const Shape& shape, size_t axis, Rewriter& r) {
  op::View view{.starts = {0}};
  for (Expr extent : shape) view.axes.push_back({extent});
  view.axes[axis] = {shape[axis], 0, 1};
  return r.Add(std::move(view), {vector});
}

}  // namespace cinn_like
