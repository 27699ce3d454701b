// The stages of a group with dots.
#include <algorithm>
#include <ranges>

#include "hlir/expr_bounds.h"
#include "passes/group/stage_builder.h"

namespace cinn_like {
namespace {

constexpr absl::string_view kNeedsWholeResult =
    "multiplies whole rows or columns of an earlier result, which is computed in separate tiles "
    "and so must be finished first";

DotShape ShapeOf(const Graph& graph, const Node& dot) {
  const Shape& shape = dot.type.shape;
  return {.batch = Product(absl::MakeConstSpan(shape).first(shape.size() - 2)),
          .m = shape.end()[-2],
          .n = shape.back(),
          .k = graph[dot.operands[0]].type.shape.back(),
          .tf32 = dot.As<op::Dot>()->tf32,
          .packing = dot.As<op::Dot>()->packing};
}

}  // namespace

using enum Axis;

void StageBuilder::ChooseDotShape() {
  group_.dot = ShapeOf(graph_, graph_[group_.anchor]);
  const auto is_dot = [&](NodeId member) { return graph_[member].Is<op::Dot>(); };
  if (std::ranges::count_if(group_.members, is_dot) > 1) FindScores();
  for (NodeId member : group_.members) {
    if (!is_dot(member) || read_at_.contains(member)) continue;
    group_.dot->k = Longer(group_.dot->k, ShapeOf(graph_, graph_[member]).k);
  }
}

// A dot's left operand may come from earlier dots, its scores. This proposes where those are
// read.
void StageBuilder::FindScores() {
  const DotShape& shape = *group_.dot;
  const Expr left = (shape.batch_index() * shape.m + shape.m_index()) * shape.k + shape.k_index();
  for (const Subgraph::Entry& entry : std::views::reverse(subgraph_.entries())) {
    const Node& node = graph_[entry.id];
    if (entry.loaded) continue;
    const auto found = read_at_.find(entry.id);
    if (found == read_at_.end()) {
      if (node.Is<op::Dot>()) read_at_.emplace(node.operands[0], left);
    } else if (node.Is<op::Map>() || IsView(node)) {
      const Expr at =
          node.Is<op::View>()
              ? PositionInOperand(node, graph_[node.operands[0]].type.shape, found->second)
              : found->second;
      if (IsTooIntricate(at, kKernelIndexBudget)) continue;
      for (NodeId operand : node.operands) read_at_.emplace(operand, at);
    }
  }
}

std::optional<Refusal> StageBuilder::AddDot(NodeId id) {
  DotShape& shape = *group_.dot;
  const Node& node = graph_[id];
  const Node& anchor = graph_[group_.anchor];
  const DotShape own = ShapeOf(graph_, node);
  const bool is_scores = read_at_.contains(id);
  const Axis kept = is_scores ? kK : kN;
  const Axis summed = is_scores || own.k != shape.k ? kDepth : kK;
  const auto has_depth = [](const Stage& earlier) { return earlier.folds.Has(kDepth); };
  if (summed == kDepth && std::ranges::none_of(group_.stages, has_depth)) shape.depth = own.k;
  const bool has_its_results = own.batch == shape.batch && own.m == shape.m && own.n == shape.n;
  if (own.k != shape.ExtentOf(summed) || !(is_scores || has_its_results) ||
      own.tf32 != shape.tf32 || own.packing != shape.packing ||
      graph_[node.operands[1]].type.dtype != graph_[anchor.operands[1]].type.dtype) {
    return RowsDiffer(node, absl::StrCat("differs from '", anchor.name,
                                         "' in shape or type, and the matmuls or convolutions of "
                                         "one kernel share their tiles"));
  }

  const Coordinates at = is_scores
                             ? Unflatten(read_at_.at(id), {own.batch, own.m, own.n})
                             : Coordinates{shape.batch_index(), shape.m_index(), shape.n_index()};
  Stage stage{.kind = Stage::kDot,
              .node = id,
              .keeps = {kBatch, kM, kept},
              .folds = {summed},
              .position = is_scores ? read_at_.at(id) : Flatten(at, {own.batch, own.m, own.n})};
  terms_.BeginStage(stage);
  stage.value =
      terms_.Emit(node.operands[0], (at[0] * own.m + at[1]) * own.k + shape.IndexOf(summed));
  stage.right =
      terms_.Emit(node.operands[1], (at[0] * own.k + shape.IndexOf(summed)) * own.n + at[2]);
  if (const auto& refusal = terms_.refusal())
    return refusal->rule == "rows" ? RowsDiffer(node, kNeedsWholeResult) : refusal;
  // Scores may be read transposed. Either way, each operand must serve a whole side of a tile.
  const auto are_crossed = [&] {
    return group_.terms[stage.value].axes.Has(kept) || group_.terms[stage.right].axes.Has(kM);
  };
  if (is_scores && are_crossed()) std::swap(stage.value, stage.right);
  if (is_scores && are_crossed()) return RowsDiffer(anchor, kNeedsWholeResult);
  const auto feeds_left = [&](const Stage& read) {
    return summed == kK && !read.keeps.Has(kN) && (read.gives_scores() || read.folds.Has(kK));
  };
  if (!ReadsOnly(group_, stage.value, feeds_left) ||
      !ReadsOnly(group_, stage.right, [](const Stage& /*read*/) { return false; }))
    return RowsDiffer(node, kNeedsWholeResult);
  if (!is_scores) placed_[id] = {stage.keeps, {stage.position}};
  return End(stage, stage.position);
}

// A reduction of each row of the dots' results, or of all the rows' results in turn.
std::optional<Refusal> StageBuilder::AddAfterDots(Stage stage, const Shape& folded) {
  const Node& node = graph_[stage.node];
  const auto [axes, reads, length] = placed_.at(node.operands[0]);
  const Expr read = reads[0];
  Coordinates kept = Unflatten(read, graph_[node.operands[0]].type.shape);
  Coordinates inner;
  for (int axis : std::views::reverse(node.As<op::Reduce>()->axes)) {
    inner.insert(inner.begin(), kept[axis]);
    kept.erase(kept.begin() + axis);
  }
  const Expr position = Flatten(kept, node.type.shape);
  const DotShape& shape = *group_.dot;
  const Axis axis = axes.Has(kN) ? kN : kM;
  if (reads.size() > 1 || !axes.Has(axis) || Product(folded) != shape.ExtentOf(axis) ||
      Flatten(inner, folded) != shape.IndexOf(axis) || position.DependsOn(shape.IndexOf(axis))) {
    return RowsDiffer(node,
                      "reduces other axes than the columns of a matmul or convolution, and so "
                      "cannot run in its tiles");
  }
  stage.keeps = axes;
  stage.keeps.Set(axis, false);
  stage.folds = {axis};
  placed_[stage.node] = {stage.keeps, {position}};
  return EndReduction(stage, position, read);
}

// A reduction of each row of the dots' left operand.
std::optional<Refusal> StageBuilder::AddAlongK(Stage stage, Expr folded) {
  const DotShape& shape = *group_.dot;
  const Node& node = graph_[stage.node];
  const std::vector<int>& axes = node.As<op::Reduce>()->axes;
  if (stage.node > group_.anchor || folded != shape.k ||
      node.type.elements() != shape.batch * shape.m ||
      (!axes.empty() && axes[0] != node.type.rank())) {
    return RowsDiffer(node,
                      "is a reduction, which cannot run in the tiles of a matmul or convolution");
  }
  const Expr position = shape.batch_index() * shape.m + shape.m_index();
  stage.keeps = {kBatch, kM};
  stage.folds = {kK};
  placed_[stage.node] = {stage.keeps, {position}};
  return EndReduction(stage, position, position * shape.k + shape.k_index());
}

}  // namespace cinn_like
