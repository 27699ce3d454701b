#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "hlir/index_ops.h"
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
    if (!in_place.contains(name)) continue;
    for (NodeId id : UpdateChain(graph, output)) updates[id] = graph[id].Is<op::Scatter>();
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

// The rows that a scatter is about to change.
Value RowsBefore(const std::vector<Value>& operands) {
  return GatherClamped(operands[0], ForEachColumn(operands[1], operands[2].shape()),
                       operands[1].rank() - 1);
}

// Copies the graph, with updates that happen only in a run that succeeds. Returns whether it does.
Value WithholdUpdates(const Graph& graph, const std::vector<bool>& updates,
                      const std::vector<bool>& is_late, Rebuild& rebuild) {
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
  return succeeds;
}

// Copies the graph with its updates as they are, for when it is known only later whether the run
// succeeds. Returns that, and the rows that each update has changed.
Value RecordUpdates(const Graph& graph, const std::vector<bool>& updates, Rebuild& rebuild,
                    std::map<NodeId, Value>& changed) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    std::vector<Value> operands = rebuild.OperandsOf(id);
    if (updates[id]) {
      const Value rows = changed.emplace(id, RowsBefore(operands)).first->second;
      // This changes only what is dropped, and makes the update wait until the rows are read.
      const Value is_dropped =
          Less(ForEachColumn(operands[1], operands[2].shape()), rebuild.builder().Extent(0));
      operands[2] = Select(is_dropped, Cast(rows, operands[2].dtype()), operands[2]);
    }
    rebuild.Replace(id, rebuild.builder().Add(graph[id].op, operands));
  }
  return Succeeds(graph, rebuild);
}

// `state` with the rows of an update put back, unless the run succeeds.
Value Undo(const Graph& graph, NodeId update, Value rows, Value state, Value succeeds,
           Rebuild& rebuild) {
  Builder& b = rebuild.builder();
  const Value indices = Select(succeeds, b.Extent(-1), rebuild.OperandsOf(update)[1]);
  const op::Scatter undo{.distinct = graph[update].As<op::Scatter>()->distinct, .undoes = true};
  return Reshape(b.Add(undo, {Reshape(state, graph[update].type.shape), indices, rows}),
                 state.shape());
}

}  // namespace

Graph GuardState(const Graph& graph, InPlaceNames& in_place) {
  if (in_place.empty() || std::ranges::none_of(graph.nodes(), &Node::ChecksIndices)) return graph;
  const std::vector<bool> updates = StateUpdates(graph, in_place);
  std::vector<bool> is_late = updates;
  bool checks_late = false;
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (NodeId operand : graph[id].operands) is_late[id] = is_late[id] || is_late[operand];
    checks_late |= graph[id].ChecksIndices() && is_late[graph[id].operands[1]];
  }

  Rebuild rebuild(graph);
  std::map<NodeId, Value> changed;
  const Value succeeds = checks_late ? RecordUpdates(graph, updates, rebuild, changed)
                                     : WithholdUpdates(graph, updates, is_late, rebuild);

  std::map<std::string, NodeId> inputs;
  for (NodeId id : graph.inputs()) inputs[graph[id].As<op::Parameter>()->name] = id;
  std::vector<Value> outputs;
  for (const auto& [name, id] : graph.outputs()) {
    Value& output = outputs.emplace_back(rebuild.CopyOf(id));
    if (!in_place.contains(name)) continue;
    const std::vector<NodeId> chain = UpdateChain(graph, id);
    const NodeId input = inputs.at(in_place.at(name));
    if (chain.back() == input && chain.size() > 1) {
      for (size_t i = 0; checks_late && i + 1 < chain.size(); ++i)
        output = Undo(graph, chain[i], changed.at(chain[i]), output, succeeds, rebuild);
      continue;
    }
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
