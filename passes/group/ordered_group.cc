#include "passes/group/ordered_group.h"

#include "passes/group/term_builder.h"

namespace cinn_like {

OrderedAxes::OrderedAxes(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const absl::Span<const Expr> shape = node.type.shape;
  if (const auto* scan = node.As<op::Scan>()) {
    outer = Product(shape.first(scan->axis));
    steps = shape[scan->axis];
    lines = outer * Product(shape.subspan(scan->axis + 1));
  } else {
    outer = shape[0];
    steps = graph[node.operands[1]].type.shape[0];
    lines = shape[1];
  }
}

OrRefusal<Group> MakeOrderedGroup(const Subgraph& subgraph, Group outline) {
  if (outline.members.size() > 1)
    return Refusal{"rows",
                   "a scan or a scatter updates its results in order, so it always runs alone"};
  const NodeId id = outline.anchor = outline.members[0];
  const Node& node = subgraph.graph()[id];
  const OrderedAxes axes(subgraph.graph(), id);
  const Expr line = axes.line_index();
  const Expr step = axes.step_index();
  std::vector<Expr> positions = {axes.outer_index() * axes.lines + line, step,
                                 step * axes.lines + line};
  if (const auto* scan = node.As<op::Scan>()) {
    const Expr stride = Product(absl::MakeConstSpan(node.type.shape).subspan(scan->axis + 1));
    positions = {(line / stride * axes.steps + step) * stride + line % stride};
  }
  TermBuilder terms(subgraph, outline);
  for (size_t i = 0; i < positions.size(); ++i) {
    outline.stages.push_back({.kind = Stage::kInOrder,
                              .node = id,
                              .value = terms.Emit(node.operands[i], positions[i]),
                              .position = positions[i]});
  }
  outline.rows = outline.pattern.rows = axes.lines.hint();
  outline.length = axes.steps;
  outline.pattern.elements = node.type.elements().hint();
  return outline;
}

}  // namespace cinn_like
