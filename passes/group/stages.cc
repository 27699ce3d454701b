#include <algorithm>

#include "passes/group/stage_builder.h"

namespace cinn_like {
namespace {

void MarkPasses(Group& group) {
  for (const Stage& stage : group.stages) {
    if (!stage.RunsIn(stage.pass)) continue;
    for (TermId root : stage.Roots()) group.terms[root].passes |= 1U << stage.pass;
    group.passes = std::max(group.passes, stage.pass + 1);
    group.length = Longer(group.length, stage.length);
  }
  for (size_t i = group.terms.size(); i-- > 0;) {
    const Term& term = group.terms[i];
    for (TermId operand : term.operands) group.terms[operand].passes |= term.passes;
    if (term.guard != kNoTerm) group.terms[term.guard].passes |= term.passes;
    if (term.kind != Term::kResult || !group.stages[term.stage].runs_on_demand()) continue;
    Stage& stage = group.stages[term.stage];
    group.terms[stage.value].passes |= stage.reading_passes |= term.passes;
  }
}

}  // namespace

std::optional<Refusal> StageBuilder::Build() {
  if (graph_[group_.anchor].Is<op::Dot>()) ChooseDotShape();
  for (const Subgraph::Entry& entry : subgraph_.entries()) {
    if (entry.loaded) continue;
    if (!IsReduction(graph_[entry.id])) {
      Follow(entry.id);
    } else if (auto refusal = AddFold(entry)) {
      return refusal;
    }
  }
  for (NodeId store : request_.stores) {
    if (auto refusal = AddStores(store)) return refusal;
  }
  return WhyNotTogether();
}

std::optional<Refusal> StageBuilder::AddFold(const Subgraph::Entry& entry) {
  const Node& node = graph_[entry.id];
  if (node.Is<op::Dot>()) return AddDot(entry.id);
  if (node.Is<op::Reduce>())
    return entry.after_rows ? AddAcrossRows(entry.id) : AddReduction(entry.id);
  if (group_.dot) return RowsDiffer(node, "cannot run in the tiles of a matmul or convolution");
  if (entry.after_rows) return RowsDiffer(node, kWaitsForAll);
  return node.Is<op::RaggedReduce>() ? AddRagged(entry.id) : AddOrdered(entry.id);
}

// The result at `position` folds the operand's elements at `read`.
std::optional<Refusal> StageBuilder::EndReduction(Stage stage, Expr position, Expr read) {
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

std::optional<Refusal> StageBuilder::End(Stage stage, Expr result) {
  if (terms_.refusal()) return terms_.refusal();
  // A tile has one pass over k, and its results may then be visited several times.
  if (group_.dot ? stage.reduces_columns() : !stage.finishes()) {
    stage.pass = 0;
    for (TermId root : stage.Roots()) stage.pass = std::max(stage.pass, group_.terms[root].ready);
  }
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

// Some stages decide the order in which a kernel visits its points.
std::optional<Refusal> StageBuilder::WhyNotTogether() const {
  const std::vector<Stage>& stages = group_.stages;
  const auto has_points = [](const Stage& stage) {
    return stage.kind != Stage::kStore || stage.length != 1;
  };
  for (const Stage& stage : stages) {
    const Node& node = graph_[stage.node];
    if (stage.in_order && stages.size() > 1)
      return RowsDiffer(node, "writes its updates one after another, and so runs alone");
    if (stage.is_ragged() && std::ranges::count_if(stages, has_points) > 1)
      return RowsDiffer(node, "has rows of different lengths, which no other reduction can share");
    if (OrderedAxis(node) >= 0 && (group_.segment > 1 || group_.folds_rows()))
      return RowsDiffer(node, "takes whole rows, and the other reductions take parts or columns");
  }
  return std::nullopt;
}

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
