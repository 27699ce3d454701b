// The reductions, scans and sorts of a group without dots.
#include <algorithm>
#include <utility>

#include "passes/group/stage_builder.h"

namespace cinn_like {

using enum Axis;

std::optional<Refusal> StageBuilder::AddReduction(NodeId id) {
  const Node& node = graph_[id];
  const op::Reduce& reduce = *node.As<op::Reduce>();
  const Shape& shape = graph_[node.operands[0]].type.shape;
  Shape folded;
  for (int axis : reduce.axes) folded.push_back(shape[axis]);
  const Expr length = Product(folded);
  Stage stage{.kind = Stage::kReduce, .node = id, .keeps = {kRow}, .combiner = reduce.combiner};
  if (group_.dot)
    return placed_.contains(node.operands[0]) ? AddAfterDots(stage, folded)
                                              : AddAlongK(stage, length);

  const std::optional<RowSplit> split = SplitOf(id);
  // Each row makes a copy of its own.
  if (!split && node.type.elements() == 1 && length.range().max <= kLongestRepeatedReduction) {
    const Expr point = Along(node.operands[0], length, stage, stage.folds);
    return EndReduction(stage, 0, point);
  }
  if (!split)
    return RowsDiffer(node, "reduces over other axes than the reduction that it would join");
  Expr result = 0;
  Expr point;
  if (const Expr results = split->row_length(); results == 1) {
    point = Along(node.operands[0], length, stage, stage.folds);
  } else if (length.is_constant() && length.value() > 1 &&
             (group_.segment == 1 || group_.segment == length)) {
    group_.segment = length.value();
    segments_[id] = results;
    stage.keeps = {kRow, kSegment};
    stage.folds = {kInner};
    stage.length = results * length;
    result = Group::Inner(stage.length) / length;
    point = Group::Inner(stage.length) % length;
  } else {
    return RowsDiffer(node,
                      "reduces over only part of the axes of the reduction that it would join, "
                      "and the parts of one kernel's rows must all have one fixed size");
  }
  const Expr position = split->PositionOf(group_.row(), result);
  if (stage.reduces_row()) placed_[id] = {stage.keeps, {position}};
  const Coordinates inner = Unflatten(point, folded);
  Coordinates at = Unflatten(position, node.type.shape);
  for (size_t i = 0; i < inner.size(); ++i) at.insert(at.begin() + reduce.axes[i], inner[i]);
  return EndReduction(stage, position, Flatten(at, shape));
}

std::optional<Refusal> StageBuilder::AddAcrossRows(NodeId id) {
  const Node& node = graph_[id];
  const Combiner combiner = node.As<op::Reduce>()->combiner;
  const Subgraph::Entry& operand = subgraph_[node.operands[0]];
  if (!request_.allow_cross_row)
    return RowsDiffer(node, "reduces across the rows that the other ops work on one at a time");
  if (operand.after_rows || !operand.split) return RowsDiffer(node, kWaitsForAll);
  if (combiner == Combiner::kArgMax || combiner == Combiner::kArgMin) {
    return RowsDiffer(node,
                      "is an argmax or argmin across the rows of another reduction, which only "
                      "sums, products and extremes can be");
  }
  // Each column has a register, and no schedule could serve every size.
  if (!node.type.elements().is_constant()) {
    return RowsDiffer(node,
                      "reduces across the rows of another reduction, which needs a fixed number "
                      "of results, and its size is open");
  }
  Stage stage{.kind = Stage::kReduce,
              .node = id,
              .folds = {kRow},
              .combiner = combiner,
              .columns = node.type.elements().value()};
  const Expr position = operand.split->PositionOf(
      group_.row(), Along(operand.id, operand.split->row_length(), stage,
                          stage.columns == 1 ? stage.folds : stage.keeps));
  const Coordinates at = Unflatten(position, graph_[operand.id].type.shape);
  Coordinates kept;
  for (int axis : SharedAxes(graph_, id, 0)) kept.push_back(at[axis]);
  const Expr column = Group::Inner(stage.columns);
  if (Flatten(kept, node.type.shape) != column) {
    return RowsDiffer(
        node, "reduces neither along the rows of the other reduction nor straight across them");
  }
  return EndReduction(stage, column, position);
}

// A scan, a sort or a selection, whose axis must be the inner one.
std::optional<Refusal> StageBuilder::AddOrdered(NodeId id) {
  const Node& node = graph_[id];
  const int axis = OrderedAxis(node);
  const Shape& shape = graph_[node.operands[0]].type.shape;
  const Expr result = Group::Inner(node.type.shape[axis]);
  Shape others = shape;
  others[axis] = 1;
  Coordinates at = Unflatten(group_.row(), others);
  if (const std::optional<RowSplit>& split = subgraph_[id].split; split && id != group_.anchor) {
    at = Unflatten(split->PositionOf(group_.row(), result), node.type.shape);
    const auto varies = [&](Expr place) { return result != 0 && place.DependsOn(result); };
    if (std::exchange(at[axis], 0) != result || std::ranges::any_of(at, varies))
      others.push_back(0);
  }
  if (Product(others) != group_.rows)
    return RowsDiffer(node, "runs along another axis than the rows that it would join");

  Stage stage{.node = id, .keeps = {kRow}, .folds = {kInner}, .length = shape[axis]};
  const Expr first = Flatten(at, node.type.shape);
  at[axis] = result;
  placed_[id] = {{kRow, kInner}, {Flatten(at, node.type.shape)}, node.type.shape[axis]};
  at[axis] = Group::Inner(stage.length);
  if (const auto* scan = node.As<op::Scan>()) {
    stage.kind = Stage::kScan;
    stage.keeps = {kRow, kInner};
    stage.combiner = scan->combiner;
    return EndReduction(stage, Flatten(at, shape), Flatten(at, shape));
  }
  if (node.Is<op::WeightedSelect>()) {
    stage.kind = Stage::kSelect;
    terms_.BeginStage(stage);
    stage.value = terms_.Emit(node.operands[0], Flatten(at, shape));
    stage.right = terms_.Emit(node.operands[1], Flatten(at, shape));
    stage.limit = terms_.Emit(node.operands[2], first);
    return End(stage, first);
  }
  stage.least = node.type.shape[axis];
  stage.rank_place = node.As<op::Sort>()->rank_place;
  stage.most_rank = node.As<op::Sort>()->most_rank;
  stage.combiner = Combiner::kMin;
  const bool is_short =
      stage.least.is_constant() && stage.least.value() <= op::Sort::kMostInRegisters;
  stage.kind = is_short ? Stage::kReduce : Stage::kSort;
  return EndReduction(stage, first, Flatten(at, shape));
}

// Each of its results is a row.
std::optional<Refusal> StageBuilder::AddRagged(NodeId id) {
  const Node& node = graph_[id];
  if (id != group_.anchor)
    return RowsDiffer(node, "has rows of different lengths, which no other reduction can share");
  const Expr count = IndexedExtent(graph_, node);
  const Expr rows = node.type.shape.end()[-2];
  const Expr width = node.type.shape.back();
  Stage stage{.kind = Stage::kReduce,
              .node = id,
              .keeps = {kRow},
              .folds = {kInner},
              // An axis of one point would have no symbol.
              .length = std::max<int64_t>(DivideUp(Typical(count), Typical(rows)), 2),
              .combiner = node.As<op::RaggedReduce>()->combiner,
              .most_length = count,
              .ragged_width = width,
              .mean_length = TypicalCount(count) / TypicalCount(rows)};
  terms_.BeginStage(stage);
  const Expr run = group_.row() / width;
  stage.own_length = terms_.Emit(node.operands[2], run);
  const TermId step = terms_.Position(Group::Inner(stage.length));
  const TermId index = terms_.Index(
      id, terms_.Apply(ScalarOp::kAdd, kI64, {terms_.Emit(node.operands[1], run), step}));
  const Expr row = run / rows * count + group_.terms[index].position;
  const TermId value = terms_.EmitMoved(node.operands[0], row * width + group_.row() % width);
  stage.value = terms_.Apply(ScalarOp::kCopy, node.type.dtype, {value, index, stage.own_length});
  return End(stage, group_.row());
}

// A node that nothing ties to the rows may still have one element for each.
std::optional<RowSplit> StageBuilder::SplitOf(NodeId id) const {
  const Subgraph::Entry& entry = subgraph_[id];
  if (entry.split) return entry.split;
  return RowSplit::Create(RowSplit::Position(entry.elements), entry.elements, group_.rows);
}

// Gives the stage an axis for a row's `count` elements of the node, and returns the index on it.
// What has an element for each segment runs along the axis that the segments cut up.
Expr StageBuilder::Along(NodeId id, Expr count, Stage& stage, AxisSet& axes) const {
  const auto found = segments_.find(id);
  const int64_t step = found != segments_.end() && found->second == count ? group_.segment : 1;
  axes.Set(step == 1 ? kInner : kSegment, true);
  stage.length = count * step;
  return Group::Inner(stage.length) / step;
}

}  // namespace cinn_like
