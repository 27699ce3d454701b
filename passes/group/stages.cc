// Makes a stage of each reduction, dot, scan, scatter and store. The positions at which they keep
// their results are only proposed here: the terms that read them are the proof.
#include <algorithm>
#include <ranges>

#include "hlir/expr_bounds.h"
#include "passes/group/subgraph.h"
#include "passes/group/term_builder.h"

namespace cinn_like {
namespace {

using enum Axis;

Refusal RowsDiffer(const Node& node, absl::string_view how) {
  return {"rows", absl::StrCat("'", node.name, "' ", how)};
}

constexpr absl::string_view kWaitsForAll =
    "needs the result of a reduction over all rows, which is only complete when the kernel ends";

constexpr absl::string_view kNeedsWholeResult =
    "multiplies whole rows or columns of an earlier result, which is computed in separate tiles "
    "and so must be finished first";

DotShape ShapeOf(const Graph& graph, const Node& dot) {
  const Shape& shape = dot.type.shape;
  return {.batch = Product(absl::MakeConstSpan(shape).first(shape.size() - 2)),
          .m = shape.end()[-2],
          .n = shape.back(),
          .k = graph[dot.operands[0]].type.shape.back(),
          .tf32 = dot.As<op::Dot>()->tf32};
}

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

class StageBuilder {
 public:
  StageBuilder(const Subgraph& subgraph, const GroupRequest& request, Group& group)
      : subgraph_(subgraph),
        graph_(subgraph.graph()),
        request_(request),
        group_(group),
        terms_(subgraph, group) {}

  std::optional<Refusal> Build() {
    if (group_.pattern.kind == PatternKind::kOpaque) return AddInOrder();
    if (const Node& anchor = graph_[group_.anchor]; anchor.Is<op::Dot>()) {
      group_.dot = ShapeOf(graph_, anchor);
      const auto is_dot = [&](NodeId member) { return graph_[member].Is<op::Dot>(); };
      if (std::ranges::count_if(group_.members, is_dot) > 1) FindScores();
      for (NodeId member : group_.members) {
        if (!is_dot(member) || read_at_.contains(member)) continue;
        group_.dot->k = Longer(group_.dot->k, ShapeOf(graph_, graph_[member]).k);
      }
    }
    for (const Subgraph::Entry& entry : subgraph_.entries()) {
      if (entry.loaded) continue;
      const Node& node = graph_[entry.id];
      if (!IsReduction(node)) {
        Follow(entry.id);
      } else if (auto refusal = node.Is<op::Dot>() ? AddDot(entry.id)
                                : entry.after_rows ? AddAcrossRows(entry.id)
                                                   : AddReduction(entry.id)) {
        return refusal;
      }
    }
    for (NodeId store : request_.stores) {
      if (auto refusal = AddStore(store)) return refusal;
    }
    return std::nullopt;
  }

 private:
  // Where a node keeps the results of a stage that it is computed from.
  struct Placed {
    AxisSet axes;
    Expr position;
  };

  // Dots -----------------------------------------------------------------------------------------

  // A dot's left operand may come from earlier dots, its scores. This proposes where those are
  // read.
  void FindScores() {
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

  std::optional<Refusal> AddDot(NodeId id) {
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
        own.tf32 != shape.tf32 ||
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
    if (!is_scores) placed_[id] = {stage.keeps, stage.position};
    return End(stage, stage.position);
  }

  // A reduction of each row of the dots' results, or of all the rows' results in turn.
  std::optional<Refusal> AddAfterDots(Stage stage, const Shape& folded) {
    const Node& node = graph_[stage.node];
    const auto [axes, read] = placed_.at(node.operands[0]);
    Coordinates kept = Unflatten(read, graph_[node.operands[0]].type.shape);
    Coordinates inner;
    for (int axis : std::views::reverse(node.As<op::Reduce>()->axes)) {
      inner.insert(inner.begin(), kept[axis]);
      kept.erase(kept.begin() + axis);
    }
    const Expr position = Flatten(kept, node.type.shape);
    const DotShape& shape = *group_.dot;
    const Axis axis = axes.Has(kN) ? kN : kM;
    if (!axes.Has(axis) || Product(folded) != shape.ExtentOf(axis) ||
        Flatten(inner, folded) != shape.IndexOf(axis) || position.DependsOn(shape.IndexOf(axis))) {
      return RowsDiffer(node,
                        "reduces other axes than the columns of a matmul or convolution, and so "
                        "cannot run in its tiles");
    }
    stage.keeps = axes;
    stage.keeps.Set(axis, false);
    stage.folds = {axis};
    placed_[stage.node] = {stage.keeps, position};
    return EndReduction(stage, position, read);
  }

  // A reduction of each row of the dots' left operand.
  std::optional<Refusal> AddAlongK(Stage stage, Expr folded) {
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
    placed_[stage.node] = {stage.keeps, position};
    return EndReduction(stage, position, position * shape.k + shape.k_index());
  }

  // Rows -----------------------------------------------------------------------------------------

  std::optional<Refusal> AddReduction(NodeId id) {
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
    const Coordinates inner = Unflatten(point, folded);
    Coordinates at = Unflatten(position, node.type.shape);
    for (size_t i = 0; i < inner.size(); ++i) at.insert(at.begin() + reduce.axes[i], inner[i]);
    return EndReduction(stage, position, Flatten(at, shape));
  }

  std::optional<Refusal> AddAcrossRows(NodeId id) {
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

  // A scan's rows are its lines, and a scatter's are its columns. Each step is an inner point.
  std::optional<Refusal> AddInOrder() {
    if (group_.members.size() > 1)
      return Refusal{"rows",
                     "a scan or a scatter updates its results in order, so it always runs alone"};
    const Node& node = graph_[group_.anchor];
    const absl::Span<const Expr> shape = node.type.shape;
    const auto add = [&](int operand, Expr length, Expr position) {
      Stage stage{Stage::kInOrder, group_.anchor, {kRow, kInner}, {kInner}};
      stage.length = group_.length = length;
      stage.position = position;
      terms_.BeginStage(stage);
      stage.value = terms_.Emit(node.operands[operand], position);
      group_.stages.push_back(stage);
    };
    if (const auto* scan = node.As<op::Scan>()) {
      const Expr steps = shape[scan->axis];
      const Expr stride = Product(shape.subspan(scan->axis + 1));
      group_.rows = Product(shape.first(scan->axis)) * stride;
      const Expr line = group_.row();
      add(0, steps, (line / stride * steps + Group::Inner(steps)) * stride + line % stride);
    } else {
      const Expr updates = graph_[node.operands[1]].type.shape[0];
      group_.rows = shape[1];
      add(0, shape[0], Group::Inner(shape[0]) * shape[1] + group_.row());
      add(1, updates, Group::Inner(updates));
      add(2, updates, Group::Inner(updates) * shape[1] + group_.row());
    }
    return std::nullopt;
  }

  // A node that nothing ties to the rows may still have one element for each.
  std::optional<RowSplit> SplitOf(NodeId id) const {
    const Subgraph::Entry& entry = subgraph_[id];
    if (entry.split) return entry.split;
    return RowSplit::Create(RowSplit::Position(entry.elements), entry.elements, group_.rows);
  }

  // Gives the stage an axis for a row's `count` elements of the node, and returns the index on it.
  // What has an element for each segment runs along the axis that the segments cut up.
  Expr Along(NodeId id, Expr count, Stage& stage, AxisSet& axes) const {
    const auto found = segments_.find(id);
    const int64_t step = found != segments_.end() && found->second == count ? group_.segment : 1;
    axes.Set(step == 1 ? kInner : kSegment, true);
    stage.length = count * step;
    return Group::Inner(stage.length) / step;
  }

  // All stages -----------------------------------------------------------------------------------

  // Carries what is known of the results from which a node is computed over to the node.
  void Follow(NodeId id) {
    const Node& node = graph_[id];
    if (const std::optional<Roll> roll = placed_.empty() ? std::nullopt : AsRoll(graph_, node))
      FollowRoll(id, *roll);
    for (NodeId operand : node.operands) {
      if (const auto found = segments_.find(operand); found != segments_.end())
        segments_.emplace(id, Expr(found->second));
      const auto found = placed_.find(operand);
      if (found == placed_.end() || !(node.Is<op::Map>() || IsView(node))) continue;
      const auto [axes, from] = found->second;
      const std::optional<Expr> position =
          node.Is<op::View>() ? PositionInView(node, graph_[operand].type, from) : from;
      if (position && !IsTooIntricate(*position, kKernelIndexBudget))
        placed_.emplace(id, Placed{axes, *position});
    }
  }

  void FollowRoll(NodeId id, const Roll& roll) {
    const auto found = placed_.find(roll.whole.operands[0]);
    if (found == placed_.end()) return;
    const auto [axes, from] = found->second;
    const std::optional<Expr> whole = PositionInView(roll.whole, graph_[found->first].type, from);
    if (!whole) return;
    const Shape& shape = graph_[id].type.shape;
    Coordinates at = Unflatten(*whole, shape);
    at[roll.axis] = (at[roll.axis] + shape[roll.axis] - roll.by) % shape[roll.axis];
    if (!IsTooIntricate(Flatten(at, shape), kKernelIndexBudget))
      placed_.emplace(id, Placed{axes, Flatten(at, shape)});
  }

  std::optional<Refusal> AddStore(NodeId id) {
    Stage stage{.node = id};
    if (const auto found = placed_.find(id); found != placed_.end()) {
      stage.keeps = found->second.axes;
      stage.position = found->second.position;
    } else if (group_.dot) {
      return RowsDiffer(
          graph_[id],
          "must be stored, and a matmul or convolution can only store one element for "
          "each of its results, in the same or a transposed order");
    } else if (subgraph_[id].after_rows) {
      stage.keeps = {kInner};
      stage.length = subgraph_[id].elements;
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
    terms_.BeginStage(stage);
    stage.value = terms_.Emit(id, stage.position);
    if (!terms_.refusal() && stage.finishes() && !CanFinish(stage))
      return RowsDiffer(graph_[id], kWaitsForAll);
    return End(stage);
  }

  // The finishing step has no row, and each of its threads holds the results of one column.
  bool CanFinish(const Stage& finish) const {
    const auto has_its_columns = [&](const Stage& stage) {
      return stage.folds_rows() && stage.columns == finish.length;
    };
    // A store may read no results after all, if it takes only another part of a concat.
    return std::ranges::any_of(group_.stages, has_its_columns) &&
           ReadsOnly(group_, finish.value, has_its_columns);
  }

  // The result at `position` folds the operand's elements at `read`.
  std::optional<Refusal> EndReduction(Stage stage, Expr position, Expr read) {
    const Node& node = graph_[stage.node];
    // Another field of the same reduction needs no stage of its own.
    for (int i = 0; FieldCount(stage.combiner) > 1 && i < group_.stages.size(); ++i) {
      const NodeId other = group_.stages[i].node;
      if (!AreFieldsOfOneReduction(node, graph_[other]) || results_[i] != position) continue;
      terms_.Provide(stage.node, i, position);
      return std::nullopt;
    }
    terms_.BeginStage(stage);
    stage.value = terms_.Emit(node.operands[0], read);
    return End(stage, position);
  }

  std::optional<Refusal> End(Stage stage, Expr result = 0) {
    if (terms_.refusal()) return terms_.refusal();
    // A tile has one pass over k, and its results may then be visited several times.
    if (group_.dot ? stage.reduces_columns() : !stage.finishes())
      stage.pass = group_.terms[stage.value].ready;
    if (stage.pass >= kMaxPasses) {
      return Refusal{"limit", absl::StrCat("one kernel would pass over each row more than ",
                                           kMaxPasses, " times")};
    }
    if (stage.kind != Stage::kStore)
      terms_.Provide(stage.node, static_cast<int>(group_.stages.size()), result);
    results_.push_back(result);
    group_.stages.push_back(stage);
    return std::nullopt;
  }

  const Subgraph& subgraph_;
  const Graph& graph_;
  const GroupRequest& request_;
  Group& group_;
  TermBuilder terms_;
  // By stage: the position of its result.
  std::vector<Expr> results_;
  // In a group with dots.
  absl::flat_hash_map<NodeId, Placed> placed_;
  // Where the dots' left operands read each node that they are computed from.
  absl::flat_hash_map<NodeId, Expr> read_at_;
  // For each node that is computed from the results of segments, how many of those a row has.
  absl::flat_hash_map<NodeId, Expr> segments_;
};

void MarkPasses(Group& group) {
  for (const Stage& stage : group.stages) {
    if (!stage.RunsIn(stage.pass)) continue;
    group.terms[stage.value].passes |= 1U << stage.pass;
    group.passes = std::max(group.passes, stage.pass + 1);
    if (stage.kind != Stage::kInOrder) group.length = Longer(group.length, stage.length);
  }
  for (size_t i = group.terms.size(); i-- > 0;) {
    const Term& term = group.terms[i];
    for (TermId operand : term.operands) group.terms[operand].passes |= term.passes;
    if (term.guard != kNoTerm) group.terms[term.guard].passes |= term.passes;
    if (term.kind != Term::kResult || !group.stages[term.stage].reduces_segments()) continue;
    Stage& stage = group.stages[term.stage];
    group.terms[stage.value].passes |= stage.reading_passes |= term.passes;
  }
}

}  // namespace

std::optional<Refusal> BuildStages(const Subgraph& subgraph, const GroupRequest& request,
                                   Group& group) {
  group.terms.reserve(subgraph.entries().size());
  if (auto refusal = StageBuilder(subgraph, request, group).Build()) return refusal;
  if (group.dot) {
    group.rows = subgraph[group.anchor].elements.hint();
    group.length = Typical(group.dot->k);
  } else {
    MarkPasses(group);
  }
  return std::nullopt;
}

}  // namespace cinn_like
