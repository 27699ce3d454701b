#include "passes/group/prepare.h"

#include <set>

#include "absl/container/flat_hash_set.h"
#include "hlir/expr_bounds.h"
#include "hlir/resize.h"
#include "passes/group/group.h"
#include "passes/group/indexing.h"

namespace cinn_like {
namespace {

// Narrows a symbol that has no hint to one that has, and writes one with a divisor as a multiple of
// another, where the algebra sees it best. ForHost gives back the model's own.
std::optional<Expr> ForPlanning(const Atom* atom, ExprRewriter& /*rewrite*/) {
  if (atom->kind != Atom::kSymbol || (atom->hint > 0 && atom->divisor == 1)) return std::nullopt;
  const Expr units = Expr::Of(atom) / atom->divisor;
  const Expr hint = CeilDiv(atom->hint > 0 ? atom->hint : kPlanningExtent, atom->divisor);
  return Narrowed(units, units.range(), hint.hint()) * atom->divisor;
}

Graph WithPlanningSizes(const Graph& graph) {
  ExprRewriter rewrite(ForPlanning);
  const auto changes = [&](const Node& node) {
    return std::ranges::any_of(node.type.shape, [&](Expr size) { return rewrite(size) != size; });
  };
  if (std::ranges::none_of(graph.nodes(), changes)) return graph;
  // Shapes that were proved equal may not be so again, and then the model's symbols will do.
  return WithSizes(graph, std::ref(rewrite)).value_or(graph);
}

// Whether `top`, as a view of `id`, would make too intricate an index with the views under it.
bool TanglesViews(const Node& top, const Graph& graph, NodeId id) {
  std::vector<NodeId> under;
  for (NodeId next = id; IsView(graph[next]); next = graph[next].operands[0]) {
    if (graph[next].Is<op::View>()) under.push_back(next);
  }
  if (under.empty()) return false;
  Expr position =
      PositionInOperand(top, graph[id].type.shape, Expr::Index("position", top.type.elements()));
  for (NodeId view : under) {
    const Node& node = graph[view];
    position = PositionInOperand(node, graph[node.operands[0]].type.shape, position);
    if (IsTooIntricate(position, kViewIndexBudget)) return true;
  }
  return false;
}

// Whether the scatter may write into its data: whatever else reads those bytes is something that it
// is computed from, and so is done by then.
bool MayOverwrite(const Graph& graph, NodeId scatter) {
  const Node& node = graph[scatter];
  std::set<NodeId> readers;
  for (std::vector<NodeId> views = {StorageOf(graph, node.operands[0])}; !views.empty();) {
    const NodeId id = views.back();
    views.pop_back();
    if (graph.IsOutput(id)) return false;
    for (NodeId reader : graph.consumers(id)) {
      if (IsView(graph[reader])) {
        views.push_back(reader);
      } else if (reader != scatter && graph[reader].Is<op::Scatter>() &&
                 graph[reader].operands[0] == id) {
        return false;
      } else if (reader != scatter) {
        readers.insert(reader);
      }
    }
  }
  if (node.As<op::Scatter>()->undoes) return true;
  for (std::set<NodeId> pending = {node.operands[1], node.operands[2]};
       !readers.empty() && !pending.empty() && *pending.rbegin() >= *readers.rbegin();) {
    const NodeId id = pending.extract(std::prev(pending.end())).value();
    readers.erase(id);
    pending.insert(graph[id].operands.begin(), graph[id].operands.end());
  }
  return readers.empty();
}

// The inputs that scatters may write into.
absl::flat_hash_set<NodeId> UpdatedInputs(const Graph& graph, const InPlaceNames& in_place) {
  absl::flat_hash_set<NodeId> inputs, ends;
  for (const auto& [name, output] : graph.outputs()) {
    std::vector<NodeId> chain = UpdateChain(graph, output);
    // A second output of the same bytes is a copy.
    if (!ends.insert(chain[0]).second || !in_place.contains(name)) continue;
    const NodeId id = chain.back();
    chain.pop_back();
    if (!std::ranges::all_of(chain, [&](NodeId scatter) { return MayOverwrite(graph, scatter); }))
      continue;
    const auto* input = graph[id].As<op::Parameter>();
    if (input != nullptr && input->name == in_place.at(name)) inputs.insert(id);
  }
  return inputs;
}

}  // namespace

Graph PrepareForFusion(const Graph& simplified, const InPlaceNames& in_place) {
  const Graph graph = WithPlanningSizes(simplified);
  const absl::flat_hash_set<NodeId> updated = UpdatedInputs(graph, in_place);
  absl::flat_hash_set<absl::string_view> changed;
  for (const auto& [output, input] : in_place) changed.insert(input);
  Graph prepared;
  const auto copy = [&](NodeId id, const std::string& name) {
    return prepared.Add(op::Map{ScalarOp::kCopy}, {id}, name).value();
  };
  std::vector<NodeId> renumbered(graph.size());
  std::vector<int> stacked(graph.size());
  const auto end_stack = [&](NodeId id) {
    renumbered[id] = copy(renumbered[id], graph[id].name);
    stacked[id] = 0;
  };
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.Is<op::View>() && TanglesViews(node, prepared, renumbered[node.operands[0]]))
      end_stack(node.operands[0]);
    Node same = node;
    for (NodeId& operand : same.operands) operand = renumbered[operand];
    if (const auto* input = node.Is<op::Words>()
                                ? graph[StorageOf(graph, node.operands[0])].As<op::Parameter>()
                                : nullptr)
      same.op = op::Words{.lies_in_input = !changed.contains(input->name)};
    // Such a scan would have no inner axis to run along.
    if (node.Is<op::Scan>() && node.type.shape[OrderedAxis(node)] == 1)
      same.op = op::Map{ScalarOp::kCopy};
    if (node.Is<op::Scatter>()) {
      const NodeId storage = StorageOf(graph, node.operands[0]);
      if (!MayOverwrite(graph, id) || !(IsComputed(graph[storage]) || updated.contains(storage)))
        same.operands[0] = copy(same.operands[0], node.name);
      // What it reads of its own data is stored before it starts.
      for (int i : {1, 2}) {
        if (BeneathViews(prepared, same.operands[i]) == BeneathViews(prepared, same.operands[0]))
          same.operands[i] = copy(same.operands[i], node.name);
      }
    }
    renumbered[id] = prepared.Append(std::move(same));
    if (!IsView(node)) continue;
    stacked[id] = stacked[node.operands[0]] + 1;
    if (stacked[id] == kMaxStackedViews) end_stack(id);
  }

  absl::flat_hash_set<NodeId> taken;
  for (const Output& output : graph.outputs()) {
    NodeId id = renumbered[output.node];
    const NodeId storage = StorageOf(prepared, id);
    if (prepared[id].type.elements() != 0 &&
        !(IsComputed(prepared[storage]) && taken.insert(storage).second)) {
      id = copy(id, output.name);
    }
    prepared.AddOutput(output.name, id);
  }
  return prepared;
}

std::vector<bool> OverwrittenNodes(const Graph& graph) {
  std::vector<bool> overwritten(graph.size());
  for (const Node& node : graph.nodes()) {
    if (node.Is<op::Scatter>() && !node.As<op::Scatter>()->undoes)
      overwritten[BeneathViews(graph, node.operands[0])] = true;
  }
  return overwritten;
}

std::vector<bool> RoundedNodes(const Graph& graph, const std::vector<NodeId>& stored,
                               Numerics numerics) {
  std::vector<bool> rounded(graph.size(), numerics == Numerics::kStrict);
  for (NodeId id : stored) rounded[id] = true;
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    const auto* reduce = node.As<op::Reduce>();
    const bool folds =
        IsReduction(node) || (node.Is<op::Scatter>() && node.As<op::Scatter>()->combiner);
    const bool moves = node.Is(ScalarOp::kCopy) || !(node.Is<op::Map>() || folds) ||
                       (reduce != nullptr && reduce->picks_element());
    // Tensor cores and bit-casts take their operands in 16 bits.
    if (!(rounded[id] && moves) && !node.Is<op::Dot>() && !node.Is(ScalarOp::kBitCast) &&
        !node.Is<op::Words>())
      continue;
    for (NodeId operand : node.operands) rounded[operand] = true;
  }
  return rounded;
}

}  // namespace cinn_like
