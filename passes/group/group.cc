#include "passes/group/group.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <tuple>

#include "passes/group/subgraph.h"

namespace cinn_like {
namespace {

// Below this, a transpose stays within a few sectors and needs no tiles.
constexpr int64_t kLeastTileSide = 16;
constexpr int64_t kWidestPixel = 8192;

NodeId ChooseAnchor(const Subgraph& subgraph, const GroupRequest& request) {
  NodeId reduction = kNoNode;
  NodeId last_dot = kNoNode;
  for (const Subgraph::Entry& entry : subgraph.entries()) {
    const Node& node = subgraph.graph()[entry.id];
    if (entry.loaded || !IsReduction(node)) continue;
    if (node.Is<op::Dot>()) last_dot = entry.id;
    if (entry.id == request.anchor || reduction == kNoNode) reduction = entry.id;
  }
  if (reduction != kNoNode) return last_dot != kNoNode ? last_dot : reduction;
  return *std::max_element(request.stores.begin(), request.stores.end(), [&](NodeId a, NodeId b) {
    return IsShorter(subgraph[a].elements, subgraph[b].elements);
  });
}

Expr RowsOf(const Subgraph& subgraph, NodeId anchor) {
  const Node& node = subgraph.graph()[anchor];
  if (OrderedAxis(node) < 0) return subgraph[anchor].elements;
  Shape others = node.type.shape;
  others[OrderedAxis(node)] = 1;
  return Product(others);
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

NodeId InputUnderWindow(const Subgraph& subgraph, const Group& group) {
  constexpr int kFewestTaps = 3;
  if (group.inputs.empty() || group.terms.size() < size_t{2} * kFewestTaps) return kNoNode;
  const NodeId input = std::ranges::max(group.inputs, {}, &Operand::bytes).node;
  int taps = 0;
  double visits = 0;
  for (const Term& term : group.terms) {
    if (term.kind != Term::kLoad || term.node != input || !term.varies_by_row()) continue;
    if (!term.operands.empty()) return kNoNode;
    ++taps;
    visits += TypicalCount(group.rows) * TypicalCount(term.length);
  }
  const double uses = visits / TypicalCount(subgraph[input].elements);
  // Any more, and each load is a broadcast.
  return taps >= kFewestTaps && uses >= 2 && uses <= 2 * taps ? input : kNoNode;
}

// A sequence of tokens becomes an image through a reshape.
Shape ShapeUnderWindow(const Subgraph& subgraph, NodeId input) {
  Shape shape = subgraph.graph()[input].type.shape;
  for (const Subgraph::Entry& entry : subgraph.entries()) {
    const Node& node = subgraph.graph()[entry.id];
    if (node.Is<op::Reshape>() && entry.elements == subgraph[input].elements &&
        node.type.shape.size() > shape.size())
      shape = node.type.shape;
  }
  return shape;
}

// With its channels last, a window's loads lie whole pixels apart. Each pixel is then a row.
Expr RowLengthForWindow(const Group& group) {
  if (group.slides_over == kNoNode) return 1;
  Substitution at_first{{group.row(), 0}};
  std::optional<int64_t> origin;
  int64_t length = group.rows.divisor();
  for (const Term& term : group.terms) {
    if (term.kind != Term::kLoad || term.node != group.slides_over) continue;
    const int64_t position = at_first(term.position).hint();
    length = std::gcd(length, position - origin.value_or(position));
    origin = position;
  }
  return length >= kLeastTileSide && length <= kWidestPixel ? length : 1;
}

// `rows` means nothing to a dot, which has axes of its own.
OrRefusal<Group> WithStages(Subgraph& subgraph, const GroupRequest& request, Group group,
                            Expr rows) {
  if (group.pattern.kind < PatternKind::kContraction) {
    group.rows = rows;
    subgraph.FindRows(group.anchor, rows);
  }
  if (auto refusal = BuildStages(subgraph, request, group)) return *std::move(refusal);
  if (Disturbs(group, group))
    return Refusal{"state", "one kernel would read a tensor while it writes into it"};
  if (group.has_scores()) FoldBatchIntoRows(group);
  if (!group.dot) group.slides_over = InputUnderWindow(subgraph, group);
  if (group.slides_over != kNoNode) group.image = ShapeUnderWindow(subgraph, group.slides_over);
  Pattern& pattern = group.pattern;
  const int64_t length = Typical(group.length);
  pattern.slides = group.slides_over != kNoNode;
  pattern.rows = Typical(group.rows);
  pattern.elements = std::min(pattern.rows, Range().max / length) * length;
  if (!group.reduces()) pattern.elements = Typical(subgraph[group.anchor].elements);
  if (group.dot) pattern.columns = group.dot->n.range().max;
  for (const Stage& stage : group.stages) {
    const int64_t results = TypicalElements(subgraph.graph()[stage.node]);
    if (stage.combiner == Combiner::kMaxAndExpSum) pattern.softmax_rows = results;
    if (stage.kind == Stage::kReduce && group.dot) pattern.reduced_rows = results;
  }
  return group;
}

}  // namespace

Expr DotShape::ExtentOf(Axis axis) const {
  return std::array{batch, m, n, k, depth}.at(static_cast<int>(axis) -
                                              static_cast<int>(Axis::kBatch));
}

Expr DotShape::IndexOf(Axis axis) const {
  constexpr std::array kNames = {"matrix", "m", "n", "k", "depth"};
  return Expr::Index(kNames.at(static_cast<int>(axis) - static_cast<int>(Axis::kBatch)),
                     ExtentOf(axis));
}

std::vector<Expr> Group::Positions(bool of_stages) const {
  std::vector<Expr> positions;
  for (const Term& term : terms) positions.push_back(term.position);
  for (size_t i = 0; of_stages && i < stages.size(); ++i) positions.push_back(stages[i].position);
  return positions;
}

std::vector<bool> TermsBehind(const Group& group, absl::Span<const TermId> roots,
                              absl::FunctionRef<bool(TermId)> stops) {
  std::vector<bool> needed(group.terms.size());
  for (TermId root : roots) needed[root] = true;
  for (auto id = static_cast<TermId>(needed.size()); id-- > 0;) {
    if (!needed[id] || stops(id)) continue;
    const Term& term = group.terms[id];
    for (TermId operand : term.operands) needed[operand] = true;
    if (term.guard != kNoTerm) needed[term.guard] = true;
  }
  return needed;
}

bool ReadsOnly(const Group& group, TermId root, absl::FunctionRef<bool(const Stage&)> allowed) {
  const std::vector<bool> behind = TermsBehind(group, {root});
  for (TermId id = 0; id <= root; ++id) {
    const Term& term = group.terms[id];
    if (behind[id] && term.kind == Term::kResult && !allowed(group.stages[term.stage]))
      return false;
  }
  return true;
}

bool Disturbs(const Group& writer, const Group& reader) {
  return std::ranges::any_of(writer.stages, [&](const Stage& stage) {
    return stage.scatters() && std::ranges::any_of(reader.terms, [&](const Term& term) {
             return term.kind == Term::kLoad && term.node == stage.updated;
           });
  });
}

GroupRequest RequestOf(const Group& group) {
  GroupRequest request{group.members, {}, group.anchor, group.folds_rows()};
  for (const Operand& output : group.outputs) request.stores.push_back(output.node);
  return request;
}

OrRefusal<Group> MakeGroup(const Graph& graph, const GroupRequest& request) {
  Subgraph subgraph(graph, request);
  return MakeGroup(subgraph, request);
}

OrRefusal<Group> MakeGroup(Subgraph& subgraph, const GroupRequest& request) {
  const Graph& graph = subgraph.graph();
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
  for (NodeId store : request.stores) {
    const Type written{StoredType(graph, store), WrittenType(graph, store).shape};
    outline.outputs.push_back({store, written.bytes().hint()});
  }
  if (outline.inputs.size() + outline.outputs.size() > kMaxOperands) {
    return Refusal{"limit", absl::StrCat("one kernel would read and write more than ", kMaxOperands,
                                         " tensors")};
  }

  outline.pattern.widens = TotalBytes(outline.outputs) > TotalBytes(outline.inputs);
  const Expr rows = RowsOf(subgraph, outline.anchor);
  if (const NodeId concat = subgraph[outline.anchor].wide_concat;
      concat != kNoNode && outline.pattern.kind == PatternKind::kInjective) {
    OrRefusal<Group> in_parts =
        WithStages(subgraph, request, outline, RowsBeforeAxis(graph[concat]));
    if (std::holds_alternative<Group>(in_parts)) return in_parts;
  }
  OrRefusal<Group> made = WithStages(subgraph, request, outline, rows);
  const Group* group = std::get_if<Group>(&made);
  if (group == nullptr || group->pattern.kind != PatternKind::kInjective ||
      std::ranges::any_of(group->stages, &Stage::scatters))
    return made;
  Expr length = RowLengthForTranspose(subgraph, *group);
  if (length == 1) length = RowLengthForWindow(*group);
  if (length == 1) return made;
  OrRefusal<Group> tiled = WithStages(subgraph, request, outline, rows / length);
  return std::holds_alternative<Group>(tiled) ? tiled : made;
}

bool IsShorter(Expr a, Expr b) {
  if (a.is_constant() && b.is_constant()) return a.value() < b.value();
  const auto key = [](Expr length) {
    return std::tuple(Typical(length), !length.is_constant(), length.fingerprint());
  };
  return key(a) < key(b);
}

int OrderedAxis(const Node& node) {
  if (const auto* scan = node.As<op::Scan>()) return scan->axis;
  if (node.Is<op::WeightedSelect>()) return node.type.rank() - 1;
  return node.Is<op::Sort>() ? node.As<op::Sort>()->axis : -1;
}

Expr IndexedExtent(const Graph& graph, const Node& node) {
  const Shape& table = graph[node.operands[0]].type.shape;
  return node.Is<op::Gather>() ? table[node.As<op::Gather>()->indexed()] : table.end()[-2];
}

bool IsInlinedEverywhere(const Node& node) {
  const auto* constant = node.As<op::Constant>();
  return IsView(node) || node.Is<op::Iota>() ||
         (constant != nullptr && constant->value.size() == 1);
}

bool IsComputed(const Node& node) {
  return !node.operands.empty() && !IsInlinedEverywhere(node) && !LiesInInput(node);
}

bool AreFieldsOfOneReduction(const Node& a, const Node& b) {
  const auto* first = a.As<op::Reduce>();
  const auto* second = b.As<op::Reduce>();
  return first != nullptr && second != nullptr && a.operands == b.operands &&
         first->combiner == second->combiner && first->axes == second->axes;
}

}  // namespace cinn_like
