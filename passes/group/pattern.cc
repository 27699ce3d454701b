#include "passes/group/pattern.h"

#include <array>

namespace cinn_like {
namespace {

PatternKind KindOfView(const op::View& view, const Type& operand) {
  Expr read = 1;
  int last_source = -1;
  bool repeats = false;
  for (const auto& [extent, source, step] : view.axes) {
    if (extent == 1) continue;
    repeats |= step == 0;
    if (step == 0) continue;
    if (step != 1 || source <= last_source) return PatternKind::kInjective;
    last_source = source;
    read = read * extent;
  }
  if (read != operand.elements()) return PatternKind::kInjective;
  return repeats ? PatternKind::kBroadcast : PatternKind::kElementwise;
}

}  // namespace

absl::string_view Name(PatternKind kind) {
  constexpr std::array<absl::string_view, kPatternKinds> kNames = {
      "elementwise", "broadcast", "injective", "reduction", "contraction"};
  return kNames[static_cast<int>(kind)];
}

PatternKind KindOf(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  return std::visit(
      Cases{
          [&](const op::View& view) { return KindOfView(view, graph[node.operands[0]].type); },
          [](const op::Concat&) { return PatternKind::kInjective; },
          [](const op::Gather&) { return PatternKind::kInjective; },
          [](const op::Reduce&) { return PatternKind::kReduction; },
          [](const op::Dot&) { return PatternKind::kContraction; },
          [](const op::Scan&) { return PatternKind::kReduction; },
          [](const op::Sort&) { return PatternKind::kReduction; },
          [](const op::WeightedSelect&) { return PatternKind::kReduction; },
          [](const op::RaggedReduce&) { return PatternKind::kReduction; },
          [](const op::Scatter&) { return PatternKind::kInjective; },
          [](const auto& /*in_order*/) { return PatternKind::kElementwise; },
      },
      node.op);
}

}  // namespace cinn_like
