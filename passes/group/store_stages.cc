// A group's stores, and where the results of its other stages land in what they store.
#include <algorithm>

#include "hlir/expr_bounds.h"
#include "passes/group/stage_builder.h"

namespace cinn_like {
namespace {

// Where the operand's element at `position` lands in a view that only permutes axes.
std::optional<Expr> PositionInView(const Node& node, const Type& operand, Expr position) {
  if (node.type.elements() != operand.elements()) return std::nullopt;
  const Coordinates from = Unflatten(position, operand.shape);
  Coordinates at;
  for (const auto& [extent, source, step] : node.As<op::View>()->axes) {
    if (extent != 1 && (step != 1 || extent != operand.shape[source])) return std::nullopt;
    at.push_back(extent == 1 ? 0 : from[source]);
  }
  return Flatten(at, node.type.shape);
}

}  // namespace

using enum Axis;

// Carries what is known of the results from which a node is computed over to the node.
void StageBuilder::Follow(NodeId id) {
  const Node& node = graph_[id];
  if (node.Is<op::Concat>() && !placed_.empty()) FollowConcat(id);
  for (const NodeId& operand : node.operands) {
    if (const auto found = segments_.find(operand); found != segments_.end())
      segments_.emplace(id, Expr(found->second));
    const auto found = placed_.find(operand);
    const bool is_update = IsOnlyStored(node) && &operand == &node.operands.back();
    if (found == placed_.end() || !(node.Is<op::Map>() || IsView(node) || is_update) ||
        placed_.contains(id))
      continue;
    Placed placed = found->second;
    const auto moves = [&](Expr& position) {
      position = PositionInView(node, graph_[operand].type, position).value_or(Expr::Invalid());
      return position.valid() && !IsTooIntricate(position, kKernelIndexBudget);
    };
    if (!node.Is<op::View>() || std::ranges::all_of(placed.positions, moves))
      placed_.emplace(id, std::move(placed));
  }
}

void StageBuilder::FollowConcat(NodeId id) {
  const Node& node = graph_[id];
  if (const std::optional<Roll> roll = AsRoll(graph_, node)) return FollowRoll(id, *roll);
  const int axis = node.As<op::Concat>()->axis;
  Placed joined;
  Expr start = 0;
  for (NodeId part : node.operands) {
    const auto found = placed_.find(part);
    if (found == placed_.end() || found->second.length != 1 ||
        (start != 0 && found->second.axes != joined.axes))
      return;
    joined.axes = found->second.axes;
    for (Expr position : found->second.positions) {
      Coordinates at = Unflatten(position, graph_[part].type.shape);
      at[axis] = at[axis] + start;
      joined.positions.push_back(Flatten(at, node.type.shape));
      if (IsTooIntricate(joined.positions.back(), kKernelIndexBudget)) return;
    }
    start = start + graph_[part].type.shape[axis];
  }
  if (joined.positions.size() <= kMostTestedParts) placed_.emplace(id, std::move(joined));
}

void StageBuilder::FollowRoll(NodeId id, const Roll& roll) {
  const auto found = placed_.find(roll.whole.operands[0]);
  if (found == placed_.end() || found->second.positions.size() > 1) return;
  const auto [axes, from, length] = found->second;
  const std::optional<Expr> whole = PositionInView(roll.whole, graph_[found->first].type, from[0]);
  if (!whole) return;
  const Shape& shape = graph_[id].type.shape;
  Coordinates at = Unflatten(*whole, shape);
  at[roll.axis] = (at[roll.axis] + shape[roll.axis] - roll.by) % shape[roll.axis];
  if (!IsTooIntricate(Flatten(at, shape), kKernelIndexBudget))
    placed_.emplace(id, Placed{axes, {Flatten(at, shape)}, length});
}

std::optional<Refusal> StageBuilder::AddStores(NodeId id) {
  const Subgraph::Entry& entry = subgraph_[id];
  Stage stage{.node = id};
  const auto placed = placed_.find(id);
  if (placed != placed_.end() &&
      (group_.dot || (!entry.split && !entry.after_rows) || id == group_.anchor)) {
    stage.keeps = placed->second.axes;
    stage.length = placed->second.length;
    if (!group_.dot) stage.keeps.Set(kInner, true);
    for (Expr position : placed->second.positions) {
      stage.position = position;
      if (auto refusal = AddStore(stage)) return refusal;
    }
    return std::nullopt;
  }
  if (group_.dot) {
    return RowsDiffer(graph_[id],
                      "must be stored, and a matmul or convolution can only store one element for "
                      "each of its results, in the same or a transposed order");
  }
  if (entry.wide_concat != kNoNode && group_.pattern.kind == PatternKind::kInjective &&
      group_.rows == RowsBeforeAxis(graph_[entry.wide_concat]))
    return AddParts(id, graph_[entry.wide_concat]);
  if (entry.after_rows) {
    stage.keeps = {kInner};
    stage.length = entry.elements;
    stage.position = Group::Inner(stage.length);
  } else if (const std::optional<RowSplit> split = SplitOf(id)) {
    stage.keeps = {kRow};
    stage.position =
        split->PositionOf(group_.row(), Along(id, split->row_length(), stage, stage.keeps));
  } else {
    return RowsDiffer(graph_[id],
                      "must be stored, and its elements do not divide evenly among the rows that "
                      "the kernel would work on");
  }
  return AddStore(stage);
}

// Within one part's stretch of a row, the tests for the other parts fold away.
std::optional<Refusal> StageBuilder::AddParts(NodeId id, const Node& concat) {
  const auto row_length = [&](const Type& type) {
    return Product(absl::MakeConstSpan(type.shape).subspan(concat.As<op::Concat>()->axis));
  };
  Expr start = group_.row() * row_length(concat.type);
  for (NodeId part : subgraph_.PartsOf(concat)) {
    const Expr length = row_length(graph_[part].type);
    if (auto refusal = AddStore({.node = id,
                                 .keeps = {kRow, kInner},
                                 .length = length,
                                 .position = start + Group::Inner(length)}))
      return refusal;
    start = start + length;
  }
  return std::nullopt;
}

std::optional<Refusal> StageBuilder::AddStore(Stage stage) {
  const Node& node = graph_[stage.node];
  terms_.BeginStage(stage);
  if (node.Is<op::Scatter>()) {
    stage.updated = BeneathViews(graph_, node.operands[0]);
    if (!subgraph_[stage.updated].loaded)
      return RowsDiffer(node, "writes into a tensor that must first be complete in memory");
    EmitScatter(stage);
  } else {
    stage.value = terms_.Emit(node.Is<op::Words>() ? node.operands[0] : stage.node, stage.position);
  }
  if (!terms_.refusal() && stage.finishes() && !CanFinish(stage))
    return RowsDiffer(node, kWaitsForAll);
  return End(stage);
}

// The stage's position is among the updates at first.
void StageBuilder::EmitScatter(Stage& stage) {
  const Node& node = graph_[stage.node];
  const op::Scatter& scatter = *node.As<op::Scatter>();
  const Type& updates = graph_[node.operands[2]].type;
  Coordinates at = Unflatten(stage.position, updates.shape);
  const TermId update = terms_.Emit(node.operands[2], stage.position);
  const Shape& indices = graph_[node.operands[1]].type.shape;
  stage.row_index = terms_.Index(
      stage.node,
      terms_.EmitMoved(node.operands[1],
                       Flatten(absl::MakeConstSpan(at).first(indices.size()), indices)));
  at.end()[-2] = group_.terms[stage.row_index].position;
  stage.position = Flatten(at, node.type.shape);
  stage.value = terms_.Apply(ScalarOp::kCopy, updates.dtype, {update, stage.row_index});
  stage.accumulates = scatter.combiner.has_value();
  stage.combiner = scatter.combiner.value_or(Combiner::kSum);
  stage.in_order = !scatter.distinct;
}

// The finishing step has no row, and each of its threads holds the results of one column.
bool StageBuilder::CanFinish(const Stage& finish) const {
  const auto has_its_columns = [&](const Stage& stage) {
    return stage.folds_rows() && stage.columns == finish.length;
  };
  // A store may read no results after all, if it takes only another part of a concat.
  return std::ranges::any_of(group_.stages, has_its_columns) &&
         ReadsOnly(group_, finish.value, has_its_columns);
}

}  // namespace cinn_like
