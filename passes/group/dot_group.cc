#include "passes/group/dot_group.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "hlir/expr_bounds.h"
#include "passes/group/term_builder.h"

namespace cinn_like {
namespace {

constexpr int kMostDepth = 256;

constexpr absl::string_view kNeedsWholeResult =
    "multiplies whole rows or columns of an earlier matmul's or convolution's result, which is "
    "computed in separate tiles and so must be finished first";

Refusal Apart(const Node& node, absl::string_view why) {
  return {"rows", absl::StrCat("'", node.name, "' ", why)};
}

DotShape ShapeOf(const Graph& graph, const Node& dot) {
  const Shape& shape = dot.type.shape;
  // The dots of a kernel may differ in their results' types.
  const op::Dot op{.left = dot.As<op::Dot>()->left, .tf32 = dot.As<op::Dot>()->tf32};
  return {.batch = Product(absl::MakeConstSpan(shape).first(shape.size() - 2)),
          .m = shape.end()[-2],
          .n = shape.back(),
          .k = graph[dot.operands[0]].type.shape.back(),
          .op = op};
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

class DotStages {
 public:
  DotStages(const Subgraph& subgraph, Group& group)
      : subgraph_(subgraph), graph_(subgraph.graph()), group_(group), terms_(subgraph, group) {}

  std::optional<Refusal> Build(const std::vector<NodeId>& dots) {
    const Node& last = graph_[dots.back()];
    DotShape& shape = group_.dot.emplace(ShapeOf(graph_, last));
    const bool attends = shape.op.left != op::Dot::kAsGiven;
    if (dots.size() > (attends ? 2 : kMaxDots)) {
      return UnlessChained(
          {"limit", absl::StrCat("one kernel has registers for ",
                                 attends ? "the two matmuls of an attention"
                                         : absl::StrCat(kMaxDots, " matmuls or convolutions"),
                                 ", and this would have ", dots.size())});
    }
    for (NodeId id : dots) {
      const DotShape own = ShapeOf(graph_, graph_[id]);
      const bool scores = attends && id != dots.back();
      DotShape expected = shape;
      expected.depth = 1;
      if (scores) expected = {shape.batch, shape.m, shape.k, own.k, 1, {.tf32 = shape.op.tf32}};
      if (own != expected ||
          graph_[graph_[id].operands[1]].type.dtype != graph_[last.operands[1]].type.dtype) {
        return UnlessChained(
            Apart(graph_[id], absl::StrCat("differs from '", last.name,
                                           "' in shape or type, and the matmuls or "
                                           "convolutions of one kernel share their tiles")));
      }
      if (scores && own.k.range().max > kMostDepth) {
        return Refusal{"limit", absl::StrCat("a tile of an attention holds whole heads of at most ",
                                             kMostDepth, ", and those of '", graph_[id].name,
                                             "' may be deeper")};
      }
      if (scores) shape.depth = own.k;
      if (auto refusal = AddDot(id, scores ? Stage::kScores : Stage::kDot)) return refusal;
    }
    FollowResults();
    for (const Operand& output : group_.outputs) {
      if (auto refusal = AddStore(output.node)) return refusal;
    }
    return std::nullopt;
  }

 private:
  // One dot that feeds another is the reason that matters, whatever else is wrong.
  Refusal UnlessChained(Refusal otherwise) const {
    absl::flat_hash_set<NodeId> after_dot;
    for (const Subgraph::Entry& entry : subgraph_.entries()) {
      if (entry.loaded) continue;
      const Node& node = graph_[entry.id];
      const auto* dot = node.As<op::Dot>();
      // The scores of an attention are meant to come from a dot.
      const bool takes_scores = dot != nullptr && dot->left != op::Dot::kAsGiven;
      const bool reads_dot =
          std::any_of(node.operands.begin() + (takes_scores ? 1 : 0), node.operands.end(),
                      [&](NodeId id) { return after_dot.contains(id); });
      if (dot != nullptr && reads_dot) return Apart(node, kNeedsWholeResult);
      if (dot != nullptr || reads_dot) after_dot.insert(entry.id);
    }
    return otherwise;
  }

  std::optional<Refusal> AddDot(NodeId id, Stage::Kind kind) {
    const DotShape& shape = *group_.dot;
    const Node& node = graph_[id];
    const DotShape own = ShapeOf(graph_, node);
    const Expr batch = shape.batch_index();
    const Expr m = shape.m_index();
    const Expr n = kind == Stage::kDot ? shape.n_index() : shape.k_index();
    const Expr k = kind == Stage::kDot ? shape.k_index() : shape.depth_index();
    const Stage stage{.kind = kind,
                      .node = id,
                      .value = terms_.Emit(node.operands[0], (batch * own.m + m) * own.k + k),
                      .right = terms_.Emit(node.operands[1], (batch * own.k + k) * own.n + n),
                      .position = (batch * own.m + m) * own.n + n};
    if (terms_.refusal() || ReadsResult(group_, stage.value, Stage::kDot) ||
        ReadsResult(group_, stage.right, Stage::kDot) ||
        ReadsResult(group_, stage.right, Stage::kScores)) {
      const bool at_limit = terms_.refusal() && terms_.refusal()->rule == "limit";
      return at_limit ? terms_.refusal() : Apart(node, kNeedsWholeResult);
    }
    terms_.Provide(id, static_cast<int>(group_.stages.size()), stage.position);
    if (kind == Stage::kDot) positions_[id] = stage.position;
    group_.stages.push_back(stage);
    return std::nullopt;
  }

  // Finds where each later node keeps the result at (m, n). This only proposes: the terms prove it.
  void FollowResults() {
    for (const Subgraph::Entry& entry : subgraph_.entries()) {
      const Node& node = graph_[entry.id];
      if (entry.loaded || !(node.Is<op::Map>() || IsView(node))) continue;
      for (NodeId operand : node.operands) {
        const auto found = positions_.find(operand);
        if (found == positions_.end()) continue;
        const std::optional<Expr> position =
            node.Is<op::View>() ? PositionInView(node, graph_[operand].type, found->second)
                                : found->second;
        if (position && !IsTooIntricate(*position, kKernelIndexBudget))
          positions_.emplace(entry.id, *position);
      }
    }
  }

  std::optional<Refusal> AddStore(NodeId id) {
    const auto found = positions_.find(id);
    if (found == positions_.end())
      return Apart(graph_[id],
                   "must be stored, and a matmul or convolution can only store one element for "
                   "each of its results, in the same or a transposed order");
    const Stage stage{
        .node = id, .value = terms_.Emit(id, found->second), .position = found->second};
    if (terms_.refusal()) return terms_.refusal();
    if (ReadsResult(group_, stage.value, Stage::kScores))
      return Apart(graph_[id],
                   "needs the scores of an attention, which its kernel never holds whole");
    group_.stages.push_back(stage);
    return std::nullopt;
  }

  const Subgraph& subgraph_;
  const Graph& graph_;
  Group& group_;
  TermBuilder terms_;
  absl::flat_hash_map<NodeId, Expr> positions_;
};

}  // namespace

OrRefusal<Group> MakeDotGroup(const Subgraph& subgraph, Group outline) {
  const Graph& graph = subgraph.graph();
  std::vector<NodeId> dots;
  for (NodeId member : outline.members) {
    if (graph[member].Is<op::Reduce>())
      return Apart(graph[member],
                   "is a reduction, which cannot run in the tiles of a matmul or convolution");
    if (graph[member].Is<op::Dot>()) dots.push_back(member);
  }
  if (auto refusal = DotStages(subgraph, outline).Build(dots)) return *std::move(refusal);
  outline.anchor = dots.back();
  const int64_t results = graph[outline.anchor].type.elements().hint();
  const int64_t k = std::max<int64_t>(outline.dot->k.hint(), 1);
  outline.rows = results;
  outline.length = k;
  outline.pattern.rows = results;
  outline.pattern.elements = std::min(results, Range().max / k) * k;
  return outline;
}

std::vector<bool> TermsBehind(const Group& group, TermId root) {
  std::vector<bool> needed(group.terms.size());
  needed[root] = true;
  for (TermId id = root; id >= 0; --id) {
    if (!needed[id]) continue;
    const Term& term = group.terms[id];
    for (TermId operand : term.operands) needed[operand] = true;
    if (term.guard != kNoTerm) needed[term.guard] = true;
  }
  return needed;
}

bool ReadsResult(const Group& group, TermId root, Stage::Kind kind) {
  const std::vector<bool> needed = TermsBehind(group, root);
  for (TermId id = 0; id <= root; ++id) {
    const Term& term = group.terms[id];
    if (needed[id] && term.kind == Term::kResult && group.stages[term.stage].kind == kind)
      return true;
  }
  return false;
}

}  // namespace cinn_like
