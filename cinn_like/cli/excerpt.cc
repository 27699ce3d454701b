#include "cinn_like/cli/excerpt.h"

#include <algorithm>
#include <set>

#include "cinn_like/report/plan_report.h"
#include "passes/group/subgraph.h"

namespace cinn_like::cli {
namespace {

// Whether only a cast would make a graph without the node's other readers round it.
bool NeedsRounding(const Graph& graph, const Group& group, NodeId id) {
  const Node& node = graph[id];
  const auto is_dot_here = [&](NodeId reader) {
    return graph[reader].Is<op::Dot>() && std::ranges::binary_search(group.members, reader);
  };
  return IsNarrowFloat(node.type.dtype) && (node.Is<op::Map>() || IsReduction(node)) &&
         !node.IsRoundingCast() && std::ranges::count(group.outputs, id, &Operand::node) == 0 &&
         std::ranges::none_of(graph.consumers(id), is_dot_here);
}

}  // namespace

Excerpt MakeExcerpt(const Graph& graph, absl::Span<const ScheduledGroup> parts,
                    const std::vector<bool>& rounded, const TensorsByNode& given) {
  Excerpt excerpt;
  std::set<std::string> names;
  const auto unique_name = [&](NodeId id) {
    std::string name = NameOf(graph[id]);
    while (!names.insert(name).second) absl::StrAppend(&name, ".", id);
    return name;
  };
  const auto add = [&](Op op, std::vector<NodeId> operands, std::string name) {
    return excerpt.graph.Add(std::move(op), std::move(operands), std::move(name)).value();
  };
  std::map<NodeId, NodeId> inputs;
  for (const ScheduledGroup& part : parts) {
    GroupRequest request{.members = part.group.members};
    for (const Operand& output : part.group.outputs) request.stores.push_back(output.node);
    const Subgraph subgraph(graph, request);
    std::map<NodeId, NodeId> copies;
    for (const Subgraph::Entry& entry : subgraph.entries()) {
      const NodeId id = entry.id;
      const Node& node = graph[id];
      if (entry.loaded && !node.Is<op::Constant>()) {
        if (!inputs.contains(id)) {
          const std::string name = unique_name(id);
          inputs[id] = add(op::Parameter{name, node.type}, {}, name);
          // A part of a concat that is never reached is not loaded.
          const auto found = given.find(id);
          excerpt.inputs.push_back(
              {name, found != given.end()
                         ? found->second
                         : Tensor(node.type.dtype, *StaticShape(node.type.shape))});
        }
        copies[id] = inputs[id];
        continue;
      }
      std::vector<NodeId> operands = node.operands;
      for (NodeId& operand : operands) operand = copies.at(operand);
      copies[id] = add(node.op, std::move(operands), node.name);
      if (rounded[id] && NeedsRounding(graph, part.group, id))
        copies[id] = add(op::Map{ScalarOp::kCast, node.type.dtype}, {copies[id]}, node.name);
    }
    for (NodeId store : request.stores) {
      excerpt.graph.AddOutput(unique_name(store), copies.at(store));
      excerpt.stores.push_back(store);
      inputs[store] = copies.at(store);
    }
  }
  return excerpt;
}

}  // namespace cinn_like::cli
