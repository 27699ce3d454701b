#include "hlir/resize.h"

#include <algorithm>

#include "hlir/cases.h"
#include "hlir/status.h"

namespace cinn_like {

void ForEachSize(Op& op, absl::FunctionRef<void(Expr&)> visit) {
  std::visit(Cases{
                 [&](op::Parameter& input) { std::ranges::for_each(input.type.shape, visit); },
                 [&](op::Reshape& reshape) { std::ranges::for_each(reshape.shape, visit); },
                 [&](op::Iota& iota) {
                   visit(iota.extent);
                   visit(iota.start);
                 },
                 [&](op::Sort& sort) {
                   visit(sort.count);
                   visit(sort.most_rank);
                 },
                 [&](op::View& view) {
                   for (op::View::Axis& axis : view.axes) visit(axis.extent);
                   std::ranges::for_each(view.starts, visit);
                 },
                 [](auto& /*without_sizes*/) {},
             },
             op);
}

absl::StatusOr<Graph> WithSizes(const Graph& graph, absl::FunctionRef<Expr(Expr)> change) {
  Graph resized;
  for (Node node : graph.nodes()) {
    ForEachSize(node.op, [&](Expr& size) { size = change(size); });
    const absl::StatusOr<NodeId> added = resized.Add(std::move(node.op), node.operands, node.name);
    if (!added.ok()) return Within(absl::StrCat("node '", node.name, "'"), added.status());
  }
  for (const Output& output : graph.outputs()) resized.AddOutput(output.name, output.node);
  return resized;
}

}  // namespace cinn_like
