#include <algorithm>
#include <ranges>
#include <vector>

#include "hlir/expr_bounds.h"
#include "passes/graph/epilogues.h"
#include "passes/graph/passes.h"
#include "passes/graph/row_values.h"

namespace cinn_like {
namespace {

bool TakesOneOfEachRow(const Graph& graph, const Node& node) {
  const auto* gather = node.As<op::Gather>();
  if (gather == nullptr || node.type.rank() < 2) return false;
  Shape shape = graph[node.operands[0]].type.shape;
  shape.back() = 1;
  std::vector<int> follows = InOrder(shape.size());
  follows.back() = op::Gather::kIndexed;
  return gather->follows == follows && node.type.shape == shape;
}

// What the `gather` would take from the node `id`.
NodeId Picked(const Graph& graph, const Node& gather, NodeId id, int depth, Rewriter& r) {
  const Node& node = graph[id];
  const NodeId indices = r.CopyOf(gather.operands[1]);
  if (const auto* view = node.As<op::View>(); view != nullptr && view->axes.back().step == 0) {
    op::View once = *view;
    once.axes.back().extent = 1;
    return r.Add(std::move(once), r.OperandsOf(node));
  }
  if (!IsEpilogue(graph, id)) {
    if (!node.Is<op::Map>() || depth == kMaxSteps / 2) return kKeep;
    std::vector<NodeId> operands = node.operands;
    for (NodeId& x : operands) x = Picked(graph, gather, x, depth + 1, r);
    return r.Add(node.op, std::move(operands));
  }
  // A gather of the positions checks the indices, and counts negative ones from the end.
  const auto& [dtype, shape] = node.type;
  const int last = node.type.rank() - 1;
  const NodeId positions = Spread(r.Add(op::Iota{shape.back(), 0}, {}), shape, last, r);
  op::View spread = op::View::Whole(gather.type.shape);
  spread.axes.back() = {shape.back()};
  const NodeId chosen = r.Add(spread, {r.Add(gather.op, {positions, indices})});
  const NodeId is_chosen = r.Map(ScalarOp::kEqual, {positions, chosen});
  const NodeId alone =
      r.Map(ScalarOp::kSelect, {is_chosen, r.CopyOf(id), r.Splat(Scalar::Lowest(dtype), shape)});
  return r.Reshape(r.Add(op::Reduce{Combiner::kMax, {last}}, {alone}), gather.type.shape);
}

// Whether a chain of maps from `id` comes to an epilogue.
bool ComesFromDot(const Graph& graph, NodeId id, int depth = 0) {
  if (IsEpilogue(graph, id)) return true;
  return graph[id].Is<op::Map>() && depth < kMaxSteps / 2 &&
         std::ranges::any_of(
             graph[id].operands, [&](NodeId x) { return ComesFromDot(graph, x, depth + 1); });
}

// Whether some of its readers, up to a few maps and views away, is `such`.
bool Reaches(const Graph& graph, NodeId id, absl::FunctionRef<bool(const Node&)> such) {
  std::vector<NodeId> pending = {id};
  for (size_t next = 0; next < std::min<size_t>(pending.size(), size_t{2} * kMaxSteps); ++next) {
    for (NodeId reader : graph.consumers(pending[next])) {
      if (such(graph[reader])) return true;
      if (graph[reader].Is<op::Map>() || IsView(graph[reader])) pending.push_back(reader);
    }
  }
  return false;
}

}  // namespace

Graph PickByReduction(const Graph& graph) {
  // The reduction would check the indices of rows that nothing uses.
  const auto skips_rows = [&](const Node& reader) {
    return reader.Is<op::Gather>() ||
           (IsView(reader) &&
            !ProvablyAtMost(graph[reader.operands[0]].type.elements(), reader.type.elements()));
  };
  const auto applies = [&](NodeId id) {
    if (!TakesOneOfEachRow(graph, graph[id]) || Reaches(graph, id, skips_rows)) return false;
    const NodeId data = graph[id].operands[0];
    if (!IsEpilogue(graph, data)) return IsPrivate(graph, data) && ComesFromDot(graph, data);
    // It costs nothing only beside another pass over the rows.
    const auto sums_rows = [&](const Node& reader) {
      return reader.Is<op::Reduce>() &&
             graph[reader.operands[0]].type.shape == graph[data].type.shape;
    };
    return !graph.IsOutput(data) && Reaches(graph, data, sums_rows);
  };
  if (std::ranges::none_of(std::views::iota(NodeId{0}, graph.size()), applies)) return graph;
  return ReplaceNodes(graph, [&](NodeId id, Rewriter& r) {
    return applies(id) ? Picked(graph, graph[id], graph[id].operands[0], 0, r) : kKeep;
  });
}

}  // namespace cinn_like
