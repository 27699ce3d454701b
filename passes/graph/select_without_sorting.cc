#include <algorithm>
#include <set>

#include "passes/graph/passes.h"
#include "passes/graph/sorted_values.h"

namespace cinn_like {
namespace {

using enum ScalarOp;

// A shorter row is sorted as quickly.
constexpr int64_t kShortestRow = 512;
// Each try rebuilds the graph, so these keep the pass linear.
constexpr int kMostTries = 64;
constexpr int kMostSortedNodes = 256;

// A quick test that each way from the sort to an output may lose the order.
bool MayLoseOrder(const Graph& graph, NodeId sort) {
  std::set<NodeId> pending = {sort};
  for (int visited = 0; !pending.empty(); ++visited) {
    const NodeId id = pending.extract(pending.begin()).value();
    const Node& node = graph[id];
    const bool is_few = node.type.rank() == 0 ||
                        node.type.shape.back().range().max <= SortedValues::kMostSelections;
    const auto* view = node.As<op::View>();
    if (is_few || node.Is<op::Reduce>() || node.Is<op::Scatter>() ||
        (view != nullptr &&
         (view->axes.back().step == 0 || node.type.rank() < graph[sort].type.rank())) ||
        (node.Is<op::Gather>() && node.type.rank() < graph[sort].type.rank()))
      continue;
    if (graph.IsOutput(id) || node.Is<op::Dot>() || visited == kMostSortedNodes) return false;
    pending.insert(graph.consumers(id).begin(), graph.consumers(id).end());
  }
  return true;
}

bool IsCandidate(const Graph& graph, NodeId id, int64_t longest) {
  const auto* sort = graph[id].As<op::Sort>();
  if (sort == nullptr || sort->axis != graph[id].type.rank() - 1) return false;
  const Expr length = graph[graph[id].operands[0]].type.shape.back();
  return length.range().max >= kShortestRow && length.range().max <= longest &&
         ProvablyLess(0, sort->count) && ProvablyAtMost(sort->count, length) &&
         sort->count.range().max > op::Sort::kMostInRegisters && MayLoseOrder(graph, id);
}

// The tensor that the keys seem to be made of, and in which order.
std::optional<std::pair<NodeId, Order>> GuessSource(const Graph& graph, NodeId keys) {
  NodeId id = keys;
  const auto peel = [&](ScalarOp op) {
    if (!graph[id].Is(op)) return false;
    id = graph[id].operands[0];
    return true;
  };
  if (!peel(kOr) || !peel(kShiftLeft) || !peel(kCast)) return std::nullopt;
  const Order order = peel(kNot) ? Order::kDescending : Order::kAscending;
  if (!peel(kSelect) || !peel(kIsNan)) {
    peel(kXor);
    peel(kCast);
  }
  if (SizeOf(graph[id].type.dtype) > 4 || IsStorageType(graph[id].type.dtype)) return std::nullopt;
  return std::pair(id, order);
}

// Sorts the guess again, as three more outputs: the source, the values and the positions. If the
// guess is right, Simplify finds that the graph has those nodes already, which is the proof.
Graph WithSortAsOutputs(const Graph& graph, Numerics numerics, NodeId source, Expr count,
                        Order order) {
  Rebuild rebuild(graph);
  for (NodeId id = 0; id < graph.size(); ++id) rebuild.Copy(id);
  const Value x = rebuild.CopyOf(source);
  const auto [values, positions] = Sort(x, -1, count, order);
  Graph marked = rebuild.Finish();
  for (Value value : {x, values, positions}) marked.AddOutput("", value.id());
  return Simplify(marked, numerics);
}

// Nothing if one of the graph's own outputs, which come first, needs the sort.
std::optional<Graph> WithoutSort(const Graph& graph, size_t outputs, Order order) {
  const SortNodes sort{graph.outputs()[outputs].node, order, graph.outputs()[outputs + 1].node,
                       graph.outputs()[outputs + 2].node};
  NodeId keys = sort.positions;
  while (graph[keys].Is<op::Map>()) keys = graph[keys].operands[0];
  if (!graph[keys].Is<op::Sort>()) return std::nullopt;

  Rebuild rebuild(graph);
  std::vector<bool> is_sorted(graph.size());
  std::optional<SortedValues> sorted;
  bool has_changed = false;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (id == keys) sorted.emplace(graph, sort, is_sorted, rebuild);
    const bool reads_sort =
        std::ranges::any_of(graph[id].operands, [&](NodeId operand) { return is_sorted[operand]; });
    const std::optional<Value> value = reads_sort ? sorted->WithoutSort(id) : std::nullopt;
    value ? rebuild.Replace(id, *value) : rebuild.Copy(id);
    is_sorted[id] = id == keys || (reads_sort && !value);
    has_changed |= value.has_value();
  }
  CHECK(rebuild.builder().status().ok()) << rebuild.builder().status();
  // NarrowSorts finds a few results in about the time of one selection.
  const bool are_few =
      TakesFewOfMany(graph[keys].type.shape.back(), graph[sort.x].type.shape.back());
  if (!has_changed || sorted->selections() > (are_few ? 1 : SortedValues::kMostSelections))
    return std::nullopt;
  Graph rebuilt = rebuild.builder().graph();
  for (const auto& [name, id] : absl::MakeConstSpan(graph.outputs()).first(outputs)) {
    if (is_sorted[id]) return std::nullopt;
    rebuilt.AddOutput(name, rebuild.CopyOf(id).id());
  }
  return rebuilt;
}

}  // namespace

Graph SelectWithoutSorting(const Graph& given, Numerics numerics, int64_t longest) {
  Graph graph = given;
  // The sorts before this many stay.
  int kept = 0;
  for (int tries = 0; tries < kMostTries; ++tries) {
    NodeId id = 0;
    for (int seen = 0; id < graph.size() && (!IsCandidate(graph, id, longest) || seen++ < kept);)
      ++id;
    if (id == graph.size()) break;
    std::optional<Graph> rewritten;
    if (const auto guess = GuessSource(graph, graph[id].operands[0])) {
      const auto [source, order] = *guess;
      rewritten = WithoutSort(
          WithSortAsOutputs(graph, numerics, source, graph[id].As<op::Sort>()->count, order),
          graph.outputs().size(), order);
    }
    if (rewritten) {
      graph = Simplify(*rewritten, numerics);
    } else {
      ++kept;
    }
  }
  return graph;
}

}  // namespace cinn_like
