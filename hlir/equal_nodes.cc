#include "hlir/equal_nodes.h"

#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/hash/hash.h"

namespace cinn_like {
namespace {

using absl::HashOf;

// Whether the first two operands may change places.
bool Commutes(const Node& node) {
  using enum ScalarOp;
  for (ScalarOp op : {kAdd, kMul, kMax, kMin, kAnd, kOr, kXor, kEqual, kNotEqual, kFma}) {
    if (node.Is(op)) return true;
  }
  return false;
}

absl::InlinedVector<NodeId, 4> OrderedOperands(const Node& node) {
  absl::InlinedVector<NodeId, 4> operands(node.operands.begin(), node.operands.end());
  if (Commutes(node) && operands[0] > operands[1]) std::swap(operands[0], operands[1]);
  return operands;
}

// Covers the attributes that a node's type does not show.
size_t HashAttributes(const Op& op) {
  return std::visit(
      Cases{
          [](const op::Parameter& parameter) { return HashOf(parameter.name); },
          [](const op::Constant& constant) { return HashOf(constant.value); },
          [](const op::Iota& iota) { return HashOf(iota.start); },
          [](const op::Map& map) { return HashOf(map.op); },
          [](const op::Reduce& reduce) { return HashOf(reduce.combiner, reduce.axes); },
          [](const op::View& view) {
            size_t hash = HashOf(view.starts);
            for (const op::View::Axis& axis : view.axes)
              hash = HashOf(hash, axis.source, axis.step);
            return hash;
          },
          [](const auto& /*few_variants*/) { return size_t{0}; },
      },
      op);
}

}  // namespace

bool SameComputation(const Node& a, const Node& b) {
  return OrderedOperands(a) == OrderedOperands(b) && a.op == b.op;
}

size_t HashComputation(const Node& node) {
  return HashOf(HashAttributes(node.op), OrderedOperands(node), node.type.shape);
}

std::vector<NodeId> FirstEqualNodes(const Graph& graph) {
  absl::flat_hash_map<Node, NodeId, decltype(&HashComputation), decltype(&SameComputation)> seen(
      graph.size(), HashComputation, SameComputation);
  std::vector<NodeId> first;
  for (NodeId id = 0; id < graph.size(); ++id) {
    Node node{graph[id].op, graph[id].operands, graph[id].type};
    for (NodeId& operand : node.operands) operand = first[operand];
    first.push_back(seen.try_emplace(std::move(node), id).first->second);
  }
  return first;
}

int NodeClasses::OfType(NodeId id) {
  int& known = known_[id][0];
  return known >= 0 ? known : known = NumberOf(op::Parameter{}, graph_[id], 0);
}

int NodeClasses::OfOp(NodeId id) {
  int& known = known_[id][1];
  const Node& node = graph_[id];
  return known >= 0 ? known : known = NumberOf(node.op, node, node.operands.size());
}

int NodeClasses::NumberOf(Op op, const Node& node, size_t operands) {
  return numbers_
      .try_emplace({std::move(op), std::vector<NodeId>(operands), node.type}, numbers_.size())
      .first->second;
}

}  // namespace cinn_like
