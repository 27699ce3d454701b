#include "hlir/readers/onnx/node_order.h"

#include <functional>
#include <queue>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"

namespace cinn_like {
namespace {

using ValueNames = absl::flat_hash_set<std::string>;

absl::Status SortBy(const std::vector<std::vector<size_t>>& readers, std::vector<OnnxNode>& nodes) {
  std::vector<size_t> awaited(nodes.size());
  for (const std::vector<size_t>& some : readers) {
    for (size_t reader : some) ++awaited[reader];
  }
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (awaited[i] == 0) ready.push(i);
  }
  std::vector<OnnxNode> sorted;
  while (!ready.empty()) {
    const size_t next = ready.top();
    ready.pop();
    sorted.push_back(std::move(nodes[next]));
    for (size_t reader : readers[next]) {
      if (--awaited[reader] == 0) ready.push(reader);
    }
  }
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (awaited[i] > 0) return BadInput(nodes[i].Place(), " depends on a cycle of nodes");
  }
  nodes = std::move(sorted);
  return absl::OkStatus();
}

// Returns what the graph reads and does not define.
absl::StatusOr<ValueNames> SortGraph(OnnxGraph& graph) {
  absl::flat_hash_map<std::string, size_t> producers;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const std::string& output : graph.nodes[i].outputs) producers.emplace(output, i);
  }
  producers.erase("");
  ValueNames outer;
  std::vector<std::vector<size_t>> readers(graph.nodes.size());
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    std::vector<std::string> read = graph.nodes[i].inputs;
    for (OnnxGraph* inner : graph.nodes[i].Subgraphs()) {
      ASSIGN_OR_RETURN(const ValueNames captured, SortGraph(*inner));
      read.insert(read.end(), captured.begin(), captured.end());
    }
    for (std::string& name : read) {
      if (const auto producer = producers.find(name); producer != producers.end()) {
        readers[producer->second].push_back(i);
      } else {
        outer.insert(std::move(name));
      }
    }
  }
  for (const OnnxDeclaration& output : graph.outputs) {
    if (!producers.contains(output.name)) outer.insert(output.name);
  }
  for (const OnnxDeclaration& input : graph.inputs) outer.erase(input.name);
  for (const auto& [name, tensor] : graph.initializers) outer.erase(name);
  RETURN_IF_ERROR(SortBy(readers, graph.nodes));
  return outer;
}

}  // namespace

absl::Status SortNodes(std::vector<OnnxNode>& nodes) {
  OnnxGraph graph{.nodes = std::move(nodes)};
  const absl::Status status = SortGraph(graph).status();
  nodes = std::move(graph.nodes);
  return status;
}

}  // namespace cinn_like
