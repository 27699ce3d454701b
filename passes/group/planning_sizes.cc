#include "passes/group/planning_sizes.h"

#include <algorithm>
#include <utility>

namespace cinn_like {
namespace {

std::optional<Expr> ForPlanning(const Atom* atom, ExprRewriter& /*rewrite*/) {
  if (atom->kind != Atom::kSymbol || (atom->hint > 0 && atom->divisor == 1)) return std::nullopt;
  const Expr units = Expr::Of(atom) / atom->divisor;
  const Expr hint = CeilDiv(atom->hint > 0 ? atom->hint : kPlanningExtent, atom->divisor);
  return Narrowed(units, units.range(), hint.hint()) * atom->divisor;
}

template <typename Visit>
void ForEachSize(Op& op, const Visit& visit) {
  std::visit(Cases{
                 [&](op::Parameter& input) { std::ranges::for_each(input.type.shape, visit); },
                 [&](op::Reshape& reshape) { std::ranges::for_each(reshape.shape, visit); },
                 [&](op::Iota& iota) {
                   visit(iota.extent);
                   visit(iota.start);
                 },
                 [&](op::View& view) {
                   for (op::View::Axis& axis : view.axes) visit(axis.extent);
                   std::ranges::for_each(view.starts, visit);
                 },
                 [](auto& /*without_sizes*/) {},
             },
             op);
}

}  // namespace

absl::StatusOr<Graph> WithSizes(const Graph& graph, ExprRewriter& rewrite) {
  Graph resized;
  for (Node node : graph.nodes()) {
    ForEachSize(node.op, [&](Expr& size) { size = rewrite(size); });
    RETURN_IF_ERROR(
        resized.Add(std::move(node.op), std::move(node.operands), std::move(node.name)).status());
  }
  for (const Output& output : graph.outputs()) resized.AddOutput(output.name, output.node);
  return resized;
}

std::optional<Graph> WithPlanningSizes(const Graph& graph) {
  ExprRewriter rewrite(ForPlanning);
  const auto changes = [&](const Node& node) {
    return std::ranges::any_of(node.type.shape, [&](Expr size) { return rewrite(size) != size; });
  };
  if (std::ranges::none_of(graph.nodes(), changes)) return std::nullopt;

  // Shapes that were proved equal may not be so again, and then the model's symbols will do.
  absl::StatusOr<Graph> resized = WithSizes(graph, rewrite);
  if (!resized.ok()) return std::nullopt;
  return *std::move(resized);
}

}  // namespace cinn_like
