#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "hlir/ops.h"
#include "passes/graph/passes.h"
#include "passes/graph/rebuild.h"
#include "passes/graph/rules.h"

namespace cinn_like {
namespace {

// So few indices are tested one by one, in each kernel that needs to know. More take a launch.
constexpr int64_t kMostUnrolledTests = 16;

// The scatters whose results an output that is to be in place ends up with.
std::vector<bool> StateUpdates(const Graph& graph, const InPlaceNames& in_place) {
  std::vector<bool> updates(graph.size());
  for (const auto& [name, output] : graph.outputs()) {
    NodeId id = BeneathViews(graph, output);
    for (; in_place.contains(name) && graph[id].Is<op::Scatter>();
         id = BeneathViews(graph, graph[id].operands[0]))
      updates[id] = true;
  }
  return updates;
}

// A view without the axes along which it only repeats.
Node WithoutRepeatedAxes(Node node) {
  if (auto* view = std::get_if<op::View>(&node.op))
    std::erase_if(view->axes, [](const op::View::Axis& axis) {
      return axis.step == 0 && ProvablyLess(0, axis.extent);
    });
  return node;
}

// A gather of its own finds the fault, so the run is sure to fail if this does.
Value AreInRange(Value indices, Expr extent) {
  Builder& b = indices.builder();
  const auto test = [&](Value index) {
    const Value found = Gather(b.Iota(extent), index, 0);
    const Value given = Cast(index, kI64);
    const Value wanted = IsSigned(index.dtype())
                             ? Select(Less(given, b.Extent(0)), given + b.Extent(extent), given)
                             : given;
    return Map(ScalarOp::kAnd,
               {Map(ScalarOp::kEqual, {found, wanted}), Less(found, b.Extent(extent))});
  };
  const Expr count = indices.type().elements();
  const Value all = Reshape(indices, {count});
  if (!count.is_constant() || count.value() > kMostUnrolledTests)
    return Reduce(Combiner::kMin, test(all), {0});
  Value holds = test(Reshape(Slice(all, 0, 0, 1), {}));
  for (int64_t i = 1; i < count.value(); ++i)
    holds = Map(ScalarOp::kAnd, {holds, test(Reshape(Slice(all, 0, i, 1), {}))});
  return holds;
}

// Whether every gather of the graph finds its indices in range. Those are all copied by now.
Value Succeeds(const Graph& graph, Rebuild& rebuild) {
  std::optional<Value> all;
  absl::flat_hash_set<std::pair<NodeId, Expr>> tested;
  for (const Node& node : graph.nodes()) {
    if (!node.ChecksIndices()) continue;
    const NodeId id = node.operands[1];
    const Expr extent = graph[node.operands[0]].type.shape[node.As<op::Gather>()->indexed()];
    if (!tested.emplace(id, extent).second) continue;
    Builder& b = rebuild.builder();
    const Value indices = graph[id].Is<op::View>()
                              ? b.Add(WithoutRepeatedAxes(graph[id]).op, rebuild.OperandsOf(id))
                              : rebuild.CopyOf(id);
    b.SetName(node.name);
    const Value holds = AreInRange(indices, extent);
    all = all ? Map(ScalarOp::kAnd, {*all, holds}) : holds;
  }
  return all.value();
}

}  // namespace

Graph GuardState(const Graph& graph, InPlaceNames& in_place) {
  if (in_place.empty() || std::ranges::none_of(graph.nodes(), &Node::ChecksIndices)) return graph;
  const std::vector<bool> updates = StateUpdates(graph, in_place);
  std::vector<bool> is_late = updates;
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (NodeId operand : graph[id].operands) is_late[id] = is_late[id] || is_late[operand];
    if (!graph[id].ChecksIndices() || !is_late[graph[id].operands[1]]) continue;
    in_place.clear();
    return graph;
  }

  Rebuild rebuild(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!is_late[id]) rebuild.Copy(id);
  }
  const Value succeeds = Succeeds(graph, rebuild);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!is_late[id]) continue;
    std::vector<Value> operands = rebuild.OperandsOf(id);
    if (updates[id]) operands[1] = Select(succeeds, operands[1], rebuild.builder().Extent(-1));
    rebuild.Replace(id, rebuild.builder().Add(graph[id].op, operands));
  }

  std::map<std::string, NodeId> inputs;
  for (NodeId id : graph.inputs()) inputs[graph[id].As<op::Parameter>()->name] = id;
  std::vector<Value> outputs;
  for (const auto& [name, id] : graph.outputs()) {
    Value& output = outputs.emplace_back(rebuild.CopyOf(id));
    if (!in_place.contains(name)) continue;
    NodeId start = BeneathViews(graph, id);
    while (updates[start]) start = BeneathViews(graph, graph[start].operands[0]);
    const NodeId input = inputs.at(in_place.at(name));
    if (start == input && updates[BeneathViews(graph, id)]) continue;
    const Type& type = graph[input].type;
    if (type.dtype != output.dtype() || type.elements() != output.type().elements()) {
      in_place.erase(name);
      continue;
    }
    rebuild.builder().SetName(graph[id].name);
    output = Select(succeeds, output, Reshape(rebuild.CopyOf(input), output.shape()));
  }
  return ReplaceAndComposeViews(rebuild.Finish(outputs), [](NodeId, Rewriter&) { return kKeep; });
}

}  // namespace cinn_like
