// Users ask about a softmax or a projection by name, also when a graph pass has left no op with it.
#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/node_hash_map.h"
#include "cinn_like/report/plan_report.h"
#include "proto/report.pb.h"

namespace cinn_like {
namespace {

using Names = absl::flat_hash_set<std::string>;

// For each essential node without an op, the name of the one that does its work now.
absl::node_hash_map<std::string, std::string> FindHeirs(const Graph& model,
                                                        const PlannedGraph& planned,
                                                        const Names& computing) {
  absl::node_hash_map<std::string, std::string> heirs;
  const auto has_vanished = [&](const std::string& name) {
    return planned.essential.contains(name) && !computing.contains(name);
  };
  // What is left may be a view of a joint result.
  const Graph& graph = planned.graph;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!has_vanished(graph[id].name)) continue;
    NodeId source = id;
    while (IsView(graph[source]) ||
           (graph[source].Is(ScalarOp::kCast) && !graph[source].IsRoundingCast()))
      source = graph[source].operands[0];
    if (graph[source].Is<op::Dot>() || graph[source].Is(ScalarOp::kAdd))
      heirs.emplace(graph[id].name, graph[source].name);
  }
  // Otherwise it is part of the first op that it leads to.
  std::vector<const std::string*> next(model.size());
  for (NodeId id = model.size(); id-- > 0;) {
    const std::string& name = model[id].name;
    for (NodeId reader : model.consumers(id))
      next[id] = next[id] != nullptr ? next[id] : next[reader];
    if (next[id] != nullptr && has_vanished(name)) heirs.emplace(name, *next[id]);
    if (const auto heir = heirs.find(name); heir != heirs.end()) next[id] = &heir->second;
    if (computing.contains(name)) next[id] = &name;
  }
  return heirs;
}

}  // namespace

void ReportVanishedNodes(const Graph& model, const PlannedGraph& planned, proto::Report& report) {
  Names computing, listed = {""};
  for (const proto::GroupReport& group : report.groups()) {
    for (const proto::OpReport& op : group.ops()) {
      if (!op.view()) computing.insert(op.name());
    }
  }
  const auto heirs = FindHeirs(model, planned, computing);
  // By heir, in the model's order. A node's last primitive has the type of its result.
  absl::flat_hash_map<std::string, std::vector<const Node*>> merged;
  for (const Node& node : model.nodes()) {
    const auto heir = heirs.find(node.name);
    if (heir == heirs.end() || node.operands.empty()) continue;
    std::vector<const Node*>& nodes = merged[heir->second];
    std::erase_if(nodes, [&](const Node* other) { return other->name == node.name; });
    nodes.push_back(&node);
  }

  for (proto::GroupReport& group : *report.mutable_groups()) {
    google::protobuf::RepeatedPtrField<proto::OpReport> ops;
    ops.Swap(group.mutable_ops());
    Names seen;
    for (proto::OpReport& op : ops) {
      if (heirs.contains(op.name())) continue;
      const bool is_first = !op.view() && seen.insert(op.name()).second;
      for (size_t i = 0; is_first && i < merged[op.name()].size(); ++i) {
        const Node& node = *merged[op.name()][i];
        proto::OpReport& added = *group.add_ops();
        added.set_name(node.name);
        added.set_op("merged");
        added.set_type(node.type.ToString());
        auto& names = *report.mutable_launches(group.launch())->mutable_ops();
        if (std::ranges::count(names, node.name) > 0) continue;
        names.Add(std::string(node.name));
        std::rotate(std::ranges::find(names, op.name()), names.end() - 1, names.end());
      }
      *group.add_ops() = std::move(op);
    }
    for (const proto::OpReport& op : group.ops()) listed.insert(op.name());
  }
  for (const Node& node : model.nodes()) {
    if (!node.operands.empty() && listed.insert(node.name).second)
      report.add_removed_nodes(node.name);
  }
}

}  // namespace cinn_like
