#include "cinn_like/options/kept_tensors.h"

#include <algorithm>
#include <map>
#include <utility>

#include "cinn_like/options/controls.h"
#include "passes/group/group.h"

namespace cinn_like {
namespace {

// A node of the model is several primitives. Its results are those that others read.
bool IsResult(const Graph& graph, NodeId id) {
  return graph.IsOutput(id) || std::ranges::any_of(graph.consumers(id), [&](NodeId reader) {
           return graph[reader].name != graph[id].name;
         });
}

absl::StatusOr<std::vector<bool>> FindResults(const Graph& graph,
                                              const std::vector<std::string>& patterns) {
  std::vector<bool> results(graph.size());
  for (const std::string& pattern : patterns) {
    bool found = false;
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (graph[id].operands.empty() || !NameMatches(pattern, graph[id].name)) continue;
      found = true;
      results[id] = IsResult(graph, id);
    }
    if (!found) return NoNodeMatches("keep", pattern, graph);
  }
  return results;
}

struct CutGraph {
  Graph graph;
  // For the name of each new input, the number of the output that it stands for.
  std::map<std::string, size_t> sources;
};

CutGraph CutAt(const Graph& graph, const std::vector<bool>& results) {
  // No input of the model's own starts with this.
  std::string prefix = "kept ";
  for (NodeId id : graph.inputs()) {
    while (graph[id].As<op::Parameter>()->name.starts_with(prefix)) prefix += ' ';
  }
  CutGraph cut;
  std::vector<Output> outputs = graph.outputs();
  std::vector<NodeId> copies, as_read;
  for (NodeId id = 0; id < graph.size(); ++id) {
    Node node = graph[id];
    for (NodeId& operand : node.operands) operand = as_read[operand];
    copies.push_back(cut.graph.Add(node.op, node.operands, node.name).value());
    as_read.push_back(copies.back());
    if (!results[id]) continue;
    const std::string name = absl::StrCat(prefix, id);
    cut.sources[name] = std::ranges::find(outputs, id, &Output::node) - outputs.begin();
    if (!graph.IsOutput(id)) outputs.push_back({node.name, id});
    as_read.back() = cut.graph.Add(op::Parameter{name, node.type}, {}, node.name).value();
  }
  for (const auto& [name, id] : outputs) cut.graph.AddOutput(name, copies[id]);
  return cut;
}

// Copies what the first `outputs` outputs need. A reader may come before the source of its input.
Graph Join(const Graph& graph, const std::map<std::string, size_t>& sources, size_t outputs,
           std::set<NodeId>& kept) {
  const auto source_of = [&](NodeId id) {
    const auto* input = graph[id].As<op::Parameter>();
    const auto found = input == nullptr ? sources.end() : sources.find(input->name);
    return found == sources.end() ? id : graph.outputs()[found->second].node;
  };
  std::vector<NodeId> pending;
  for (size_t i = outputs; i-- > 0;) pending.push_back(graph.outputs()[i].node);
  for (size_t i = graph.inputs().size(); i-- > 0;) {
    if (const NodeId id = graph.inputs()[i]; source_of(id) == id) pending.push_back(id);
  }

  Graph joined;
  std::vector<NodeId> copies(graph.size(), kNoNode);
  while (!pending.empty()) {
    const NodeId id = pending.back();
    std::vector<NodeId> operands = graph[id].operands;
    for (size_t i = operands.size(); i-- > 0;) {
      const NodeId source = source_of(operands[i]);
      operands[i] = copies[source];
      if (operands[i] == kNoNode) pending.push_back(source);
    }
    if (pending.back() != id) continue;
    pending.pop_back();
    if (copies[id] == kNoNode)
      copies[id] = joined.Add(graph[id].op, std::move(operands), graph[id].name).value();
  }
  for (size_t i = 0; i < outputs; ++i)
    joined.AddOutput(graph.outputs()[i].name, copies[graph.outputs()[i].node]);
  for (const auto& [name, output] : sources) {
    const NodeId copy = copies[graph.outputs()[output].node];
    if (copy != kNoNode) kept.insert(StorageOf(joined, copy));
  }
  return joined;
}

}  // namespace

absl::StatusOr<Graph> OptimizeAroundKept(const Graph& graph,
                                         const std::vector<std::string>& patterns,
                                         absl::FunctionRef<Graph(const Graph&)> optimize,
                                         std::set<NodeId>& kept) {
  if (patterns.empty()) return optimize(graph);
  ASSIGN_OR_RETURN(const std::vector<bool> results, FindResults(graph, patterns));
  const CutGraph cut = CutAt(graph, results);
  return Join(optimize(cut.graph), cut.sources, graph.outputs().size(), kept);
}

}  // namespace cinn_like
