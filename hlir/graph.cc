#include "hlir/graph.h"

#include <glog/logging.h>

#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "hlir/cancellation.h"
#include "hlir/model_notes.h"

namespace cinn_like {

absl::StatusOr<NodeId> Graph::Add(Op op, std::vector<NodeId> operands, std::string name) {
  absl::InlinedVector<const Type*, 4> types;
  for (NodeId operand : operands) {
    CHECK(operand >= 0 && operand < size());
    types.push_back(&parts_->nodes[operand].type);
  }
  absl::StatusOr<Type> type = InferType(op, types);
  if (!type.ok()) return Within(OpName(op), type.status());

  return Append({std::move(op), std::move(operands), *std::move(type), std::move(name)});
}

Graph::Parts& Graph::OwnParts() {
  if (parts_.use_count() > 1) parts_ = std::make_shared<Parts>(*parts_);
  return *parts_;
}

NodeId Graph::Append(Node node) {
  // Every reader and graph pass comes through here.
  Checkpoint();
  Parts& parts = OwnParts();
  const NodeId id = size();
  for (NodeId operand : node.operands) {
    std::vector<NodeId>& readers = parts.consumers[operand];
    if (readers.empty() || readers.back() != id) readers.push_back(id);
  }
  if (node.Is<op::Parameter>()) parts.inputs.push_back(id);
  parts.nodes.push_back(std::move(node));
  parts.consumers.emplace_back();
  parts.is_output.push_back(false);
  return id;
}

void Graph::AddOutput(std::string name, NodeId node) {
  CHECK(node >= 0 && node < size());
  OwnParts().outputs.push_back({std::move(name), node});
  parts_->is_output[node] = true;
}

const ModelNotes& Graph::notes() const {
  static const auto* const kNone = new ModelNotes;
  return notes_ != nullptr ? *notes_ : *kNone;
}

void Graph::SetNotes(ModelNotes notes) { notes_ = std::make_shared<ModelNotes>(std::move(notes)); }

absl::Status Verify(const Graph& graph) {
  if (graph.outputs().empty()) return BadInput("the graph has no outputs");
  absl::flat_hash_set<absl::string_view> names;
  const auto claim = [&](absl::string_view role, const std::string& name) {
    if (name.empty()) return BadInput("an ", role, " has no name");
    if (!names.insert(name).second) return BadInput("two ", role, "s are named '", name, "'");
    return absl::OkStatus();
  };
  for (NodeId id : graph.inputs())
    RETURN_IF_ERROR(claim("input", graph[id].As<op::Parameter>()->name));
  names.clear();
  for (const Output& output : graph.outputs()) RETURN_IF_ERROR(claim("output", output.name));
  return absl::OkStatus();
}

bool StructurallyEqual(const Graph& a, const Graph& b) {
  if (a.inputs().size() != b.inputs().size() || a.outputs().size() != b.outputs().size())
    return false;
  std::vector<std::pair<NodeId, NodeId>> pending;
  for (size_t i = 0; i < a.inputs().size(); ++i) pending.emplace_back(a.inputs()[i], b.inputs()[i]);
  for (size_t i = 0; i < a.outputs().size(); ++i) {
    if (a.outputs()[i].name != b.outputs()[i].name) return false;
    pending.emplace_back(a.outputs()[i].node, b.outputs()[i].node);
  }
  std::vector<NodeId> partner_in_b(a.size(), -1);
  std::vector<bool> taken(b.size());
  while (!pending.empty()) {
    const auto [x, y] = pending.back();
    pending.pop_back();
    if (partner_in_b[x] == y) continue;
    if (partner_in_b[x] != -1 || taken[y] || a[x].op != b[y].op ||
        a[x].operands.size() != b[y].operands.size()) {
      return false;
    }
    partner_in_b[x] = y;
    taken[y] = true;
    for (size_t i = 0; i < a[x].operands.size(); ++i) {
      pending.emplace_back(a[x].operands[i], b[y].operands[i]);
    }
  }
  return true;
}

bool KeepsOrder(const Graph& graph, const Node& node) {
  const auto* view = node.As<op::View>();
  if (view == nullptr) return node.Is<op::Reshape>();
  int last_source = -1;
  for (const auto& [extent, source, step] : view->axes) {
    if (extent == 1) continue;
    if (step != 1 || source <= last_source) return false;
    last_source = source;
  }
  return node.type.elements() == graph[node.operands[0]].type.elements();
}

NodeId StorageOf(const Graph& graph, NodeId id) {
  while (KeepsOrder(graph, graph[id])) id = graph[id].operands[0];
  return id;
}

std::vector<NodeId> UpdateChain(const Graph& graph, NodeId id) {
  std::vector<NodeId> chain = {StorageOf(graph, id)};
  while (graph[chain.back()].Is<op::Scatter>())
    chain.push_back(StorageOf(graph, graph[chain.back()].operands[0]));
  return chain;
}

}  // namespace cinn_like
