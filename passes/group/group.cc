#include "passes/group/group.h"

#include <algorithm>
#include <tuple>

#include "hlir/cancellation.h"
#include "passes/group/dot_group.h"
#include "passes/group/ordered_group.h"
#include "passes/group/subgraph.h"

namespace cinn_like {
namespace {

// Below this, a transpose stays within a few sectors and needs no tiles.
constexpr int64_t kLeastTileSide = 16;

NodeId ChooseAnchor(const Subgraph& subgraph, const GroupRequest& request) {
  NodeId first = kNoNode;
  for (const Subgraph::Entry& entry : subgraph.entries()) {
    if (entry.loaded || !IsReduction(subgraph.graph()[entry.id])) continue;
    if (entry.id == request.anchor) return entry.id;
    if (first == kNoNode) first = entry.id;
  }
  if (first != kNoNode) return first;
  return *std::max_element(request.stores.begin(), request.stores.end(), [&](NodeId a, NodeId b) {
    return IsShorter(subgraph[a].elements, subgraph[b].elements);
  });
}

// In a group without reductions each element is a row. If a large access is transposed, this
// returns a longer row instead: then the anchor runs along the inner axis and that access across
// the rows.
Expr RowLengthForTranspose(const Subgraph& subgraph, const Group& group) {
  std::vector<Expr> positions;
  for (const Term& term : group.terms) {
    if (term.kind == Term::kLoad && subgraph[term.node].used >= Typical(group.rows))
      positions.push_back(term.position);
  }
  for (const Stage& stage : group.stages) positions.push_back(stage.position);
  const Expr row = group.row();
  for (Expr position : positions) {
    for (const Digit& digit : DigitsOf(position, row, group.rows).value_or(Digits())) {
      if (digit.weight == 1 &&
          std::min(Typical(digit.stride), Typical(digit.size)) >= kLeastTileSide)
        return digit.stride;
    }
  }
  return 1;
}

OrRefusal<Group> WithRows(Subgraph& subgraph, const GroupRequest& request, Group group, Expr rows) {
  group.rows = rows;
  subgraph.FindRows(group.anchor, rows);
  if (auto refusal = BuildStages(subgraph, request, group)) return *std::move(refusal);
  const int64_t length = Typical(group.length);
  group.pattern.rows = Typical(rows);
  group.pattern.elements = std::min(Typical(rows), Range().max / length) * length;
  return group;
}

}  // namespace

bool Group::Has(Stage::Kind kind) const {
  return std::any_of(stages.begin(), stages.end(),
                     [&](const Stage& stage) { return stage.kind == kind; });
}

OrRefusal<Group> MakeGroup(const Graph& graph, const GroupRequest& request) {
  Checkpoint();
  Subgraph subgraph(graph, request);
  Group outline{.anchor = ChooseAnchor(subgraph, request)};
  for (const Subgraph::Entry& entry : subgraph.entries()) {
    const Node& node = graph[entry.id];
    outline.open |= !entry.elements.is_constant();
    if (entry.loaded) {
      outline.inputs.push_back({entry.id, entry.used * SizeOf(node.type.dtype)});
      continue;
    }
    if (IsComputed(node)) outline.members.push_back(entry.id);
    outline.pattern.kind = std::max(outline.pattern.kind, KindOf(graph, entry.id));
  }
  for (NodeId store : request.stores)
    outline.outputs.push_back({store, TypicalBytes(graph[store])});
  if (outline.inputs.size() + outline.outputs.size() > kMaxOperands) {
    return Refusal{"limit", absl::StrCat("one kernel would read and write more than ", kMaxOperands,
                                         " tensors")};
  }

  if (outline.pattern.kind == PatternKind::kOpaque)
    return MakeOrderedGroup(subgraph, std::move(outline));
  if (outline.pattern.kind == PatternKind::kContraction)
    return MakeDotGroup(subgraph, std::move(outline));

  const Expr rows = subgraph[outline.anchor].elements;
  OrRefusal<Group> made = WithRows(subgraph, request, outline, rows);
  const Group* group = std::get_if<Group>(&made);
  if (group == nullptr || group->pattern.kind != PatternKind::kInjective) return made;
  const Expr length = RowLengthForTranspose(subgraph, *group);
  if (length == 1) return made;
  OrRefusal<Group> tiled = WithRows(subgraph, request, outline, rows / length);
  return std::holds_alternative<Group>(tiled) ? tiled : made;
}

bool IsShorter(Expr a, Expr b) {
  if (a.is_constant() && b.is_constant()) return a.value() < b.value();
  const auto key = [](Expr length) {
    return std::tuple(Typical(length), !length.is_constant(), length.fingerprint());
  };
  return key(a) < key(b);
}

bool IsInlinedEverywhere(const Node& node) {
  const auto* constant = node.As<op::Constant>();
  return IsView(node) || node.Is<op::Iota>() ||
         (constant != nullptr && constant->value.size() == 1);
}

bool IsComputed(const Node& node) { return !node.operands.empty() && !IsInlinedEverywhere(node); }

bool AreFieldsOfOneReduction(const Node& a, const Node& b) {
  const auto* first = a.As<op::Reduce>();
  const auto* second = b.As<op::Reduce>();
  return first != nullptr && second != nullptr && a.operands == b.operands &&
         first->combiner == second->combiner && first->axes == second->axes;
}

}  // namespace cinn_like
