#include <algorithm>

#include "passes/group/subgraph.h"
#include "passes/group/term_builder.h"

namespace cinn_like {
namespace {

Refusal RowsDiffer(const Node& node, absl::string_view how) {
  return {"rows", absl::StrCat("'", node.name, "' ", how)};
}

constexpr absl::string_view kWaitsForAll =
    "needs the result of a reduction over all rows, which is only complete when the kernel ends";

class StageBuilder {
 public:
  StageBuilder(const Subgraph& subgraph, Group& group)
      : subgraph_(subgraph), graph_(subgraph.graph()), group_(group), terms_(subgraph, group) {}

  std::optional<Refusal> AddReduction(NodeId id) {
    const Node& node = graph_[id];
    const std::optional<RowSplit> split = SplitOf(id);
    if (!split)
      return RowsDiffer(node, "reduces over other axes than the reduction that it would join");
    if (split->row_length() != 1)
      return RowsDiffer(node,
                        "reduces over only part of the axes of the reduction that it would join");
    const Expr position = split->PositionOf(group_.row(), 0);
    if (ShareStage(id, position)) return std::nullopt;

    const op::Reduce& reduce = *node.As<op::Reduce>();
    Stage stage{.kind = Stage::kReduce, .node = id, .combiner = reduce.combiner};
    const Shape& shape = graph_[node.operands[0]].type.shape;
    Shape folded;
    for (int axis : reduce.axes) folded.push_back(shape[axis]);
    const Coordinates inner = Unflatten(Begin(stage, Product(folded)), folded);
    Coordinates at = Unflatten(position, node.type.shape);
    for (size_t i = 0; i < inner.size(); ++i) at.insert(at.begin() + reduce.axes[i], inner[i]);
    stage.value = terms_.Emit(node.operands[0], Flatten(at, shape));
    terms_.Provide(id, static_cast<int>(group_.stages.size()), position);
    return End(stage);
  }

  std::optional<Refusal> AddCrossRow(NodeId id) {
    const Node& node = graph_[id];
    const auto* reduce = node.As<op::Reduce>();
    const Subgraph::Entry& operand = subgraph_[node.operands[0]];
    if (operand.after_rows || !operand.split) {
      return RowsDiffer(node, kWaitsForAll);
    }
    if (reduce->combiner == Combiner::kArgMax || reduce->combiner == Combiner::kArgMin) {
      return RowsDiffer(node,
                        "is an argmax or argmin across the rows of another reduction, which only "
                        "sums, products and extremes can be");
    }
    // Each column has a register, and no schedule could serve every size.
    if (!node.type.elements().is_constant())
      return RowsDiffer(node,
                        "reduces across the rows of another reduction, which needs a fixed number "
                        "of results, and its size is open");
    Stage stage{.kind = Stage::kCrossRow,
                .node = id,
                .combiner = reduce->combiner,
                .columns = node.type.elements().value()};
    const Expr position =
        operand.split->PositionOf(group_.row(), Begin(stage, operand.split->row_length()));
    const Coordinates at = Unflatten(position, graph_[operand.id].type.shape);
    Coordinates kept;
    for (int axis : SharedAxes(graph_, id, 0)) kept.push_back(at[axis]);
    const Expr column = Group::Inner(stage.columns);
    if (Flatten(kept, node.type.shape) != column) {
      return RowsDiffer(
          node, "reduces neither along the rows of the other reduction nor straight across them");
    }
    if (ShareStage(id, column)) return std::nullopt;
    stage.value = terms_.Emit(operand.id, position);
    terms_.Provide(id, static_cast<int>(group_.stages.size()), column);
    return End(stage);
  }

  std::optional<Refusal> AddStore(NodeId id) {
    Stage stage{.node = id};
    if (subgraph_[id].after_rows) {
      stage.kind = Stage::kFinish;
      stage.position = Begin(stage, subgraph_[id].elements);
    } else if (const std::optional<RowSplit> split = SplitOf(id)) {
      stage.position = split->PositionOf(group_.row(), Begin(stage, split->row_length()));
    } else {
      return RowsDiffer(graph_[id],
                        "must be stored, and its elements do not divide evenly among the rows that "
                        "the kernel would work on");
    }
    stage.value = terms_.Emit(id, stage.position);
    if (!terms_.refusal() && stage.kind == Stage::kFinish && !CanFinish(stage)) {
      return RowsDiffer(graph_[id], kWaitsForAll);
    }
    return End(stage);
  }

 private:
  // A node that nothing ties to the rows may still have one element for each.
  std::optional<RowSplit> SplitOf(NodeId id) const {
    const Subgraph::Entry& entry = subgraph_[id];
    if (entry.split) return entry.split;
    return RowSplit::Create(RowSplit::Position(entry.elements), entry.elements, group_.rows);
  }

  // Another field of the same reduction needs no stage of its own.
  bool ShareStage(NodeId id, Expr position) {
    const auto* reduce = graph_[id].As<op::Reduce>();
    if (FieldCount(reduce->combiner) == 1) return false;
    for (int i = 0; i < group_.stages.size(); ++i) {
      const NodeId other = group_.stages[i].node;
      if (AreFieldsOfOneReduction(graph_[id], graph_[other]) && positions_[other] == position) {
        terms_.Provide(id, i, position);
        return true;
      }
    }
    positions_[id] = position;
    return false;
  }

  // The finishing step has no row, and each of its threads holds the results of one column.
  bool CanFinish(const Stage& finish) const {
    // A store may read no results after all, if it takes only another part of a concat.
    const auto has_its_columns = [&](const Stage& stage) {
      return stage.kind == Stage::kCrossRow && stage.columns == finish.length;
    };
    if (std::none_of(group_.stages.begin(), group_.stages.end(), has_its_columns)) return false;
    std::vector<bool> needed(finish.value + 1);
    needed[finish.value] = true;
    for (TermId id = finish.value; id >= 0; --id) {
      const Term& term = group_.terms[id];
      if (!needed[id]) continue;
      for (TermId operand : term.operands) needed[operand] = true;
      if (term.kind != Term::kResult) continue;
      const Stage& read = group_.stages[term.stage];
      if (read.kind != Stage::kCrossRow || read.columns != finish.length) return false;
    }
    return true;
  }

  Expr Begin(Stage& stage, Expr length) {
    stage.length = length;
    terms_.BeginStage(length);
    return Group::Inner(length);
  }

  std::optional<Refusal> End(Stage stage) {
    if (terms_.refusal()) return terms_.refusal();
    if (stage.kind != Stage::kFinish) stage.pass = group_.terms[stage.value].ready;
    if (stage.pass >= kMaxPasses) {
      return Refusal{"limit", absl::StrCat("one kernel would pass over each row more than ",
                                           kMaxPasses, " times")};
    }
    group_.stages.push_back(stage);
    return std::nullopt;
  }

  const Subgraph& subgraph_;
  const Graph& graph_;
  Group& group_;
  TermBuilder terms_;
  absl::flat_hash_map<NodeId, Expr> positions_;
};

void MarkPasses(Group& group) {
  for (const Stage& stage : group.stages) {
    if (stage.kind == Stage::kFinish) continue;
    group.terms[stage.value].passes |= 1U << stage.pass;
    group.passes = std::max(group.passes, stage.pass + 1);
    group.length = Longer(group.length, stage.length);
  }
  for (size_t i = group.terms.size(); i-- > 0;) {
    const Term& term = group.terms[i];
    for (TermId operand : term.operands) group.terms[operand].passes |= term.passes;
    if (term.guard != kNoTerm) group.terms[term.guard].passes |= term.passes;
  }
}

}  // namespace

std::optional<Refusal> BuildStages(const Subgraph& subgraph, const GroupRequest& request,
                                   Group& group) {
  group.terms.reserve(subgraph.entries().size());
  StageBuilder builder(subgraph, group);
  for (const Subgraph::Entry& entry : subgraph.entries()) {
    const Node& node = subgraph.graph()[entry.id];
    if (entry.loaded || !IsReduction(node)) continue;
    if (entry.after_rows && !request.allow_cross_row)
      return RowsDiffer(node, "reduces across the rows that the other ops work on one at a time");
    if (auto refusal =
            entry.after_rows ? builder.AddCrossRow(entry.id) : builder.AddReduction(entry.id)) {
      return refusal;
    }
  }
  for (NodeId store : request.stores) {
    if (auto refusal = builder.AddStore(store)) return refusal;
  }
  MarkPasses(group);
  return std::nullopt;
}

}  // namespace cinn_like
