#include "passes/graph/rewriter.h"

#include <glog/logging.h>

#include <algorithm>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "hlir/cancellation.h"
#include "hlir/equal_nodes.h"

namespace cinn_like {
namespace {

// Bounds the work and the stack for one node, whatever the rules do.
constexpr int kMaxDepth = 32;
// Of a model's constants in one pass.
constexpr int kMaxGrowth = 16;

int64_t ConstantBytes(const Node& node) {
  return node.Is<op::Constant>() ? node.As<op::Constant>()->value.byte_size() : 0;
}

}  // namespace

Graph ApplyRules(const Graph& graph, Numerics numerics, absl::Span<const Rule> rules) {
  return Rewriter(numerics, rules).Copy(graph, [](NodeId, Rewriter&) { return kKeep; });
}

Graph ReplaceNodes(const Graph& graph, absl::FunctionRef<NodeId(NodeId, Rewriter&)> replace) {
  return Rewriter(Numerics::kDefault, {}).Copy(graph, replace);
}

Graph Rewriter::Copy(const Graph& graph, absl::FunctionRef<NodeId(NodeId, Rewriter&)> replace) {
  distinct_.reserve(graph.size());
  for (const Node& node : graph.nodes()) room_for_constants_ += kMaxGrowth * ConstantBytes(node);
  for (NodeId id = 0; id < graph.size(); ++id) {
    Checkpoint();
    name_ = graph[id].name;
    NodeId copy = replace(id, *this);
    if (copy == kKeep) {
      std::optional<Node> moved;
      if (std::ranges::any_of(graph[id].operands, [&](NodeId x) { return copies_[x] != x; }))
        moved = {graph[id].op, OperandsOf(graph[id]), graph[id].type, name_};
      // A parameter stays even if a rule leaves it without readers.
      if (graph[id].Is<op::Parameter>()) Intern(&graph[id]);
      copy = Simplified(moved ? *moved : graph[id]);
      if (copy == kKeep) copy = moved ? Intern(*std::move(moved)) : Intern(&graph[id]);
    }
    CHECK(nodes_[copy]->type == graph[id].type) << name_;
    copies_.push_back(copy);
  }
  return LiveNodes(graph);
}

std::vector<NodeId> Rewriter::OperandsOf(const Node& old) const {
  std::vector<NodeId> operands = old.operands;
  for (NodeId& operand : operands) operand = copies_[operand];
  return operands;
}

NodeId Rewriter::Add(Op op, std::vector<NodeId> operands) {
  absl::InlinedVector<const Type*, 4> types;
  for (NodeId operand : operands) {
    if (operand == kKeep) return kKeep;
    types.push_back(&nodes_[operand]->type);
  }
  absl::StatusOr<Type> type = InferType(op, types);
  if (!type.ok()) return kKeep;
  Node node{std::move(op), std::move(operands), *std::move(type), name_};
  const NodeId simpler = Simplified(node);
  return simpler != kKeep ? simpler : Intern(std::move(node));
}

NodeId Rewriter::Map(ScalarOp op, std::vector<NodeId> operands) {
  return Add(op::Map{op}, std::move(operands));
}

NodeId Rewriter::Cast(NodeId x, DType to) { return Add(op::Map{ScalarOp::kCast, to}, {x}); }

NodeId Rewriter::Narrowed(NodeId x, DType to) {
  return Add(op::Map{ScalarOp::kCast, to, /*approximate=*/true}, {x});
}

NodeId Rewriter::Transpose(NodeId x, const std::vector<int>& order) {
  if (x == kKeep || std::ranges::is_sorted(order)) return x;
  op::View view{.starts = Shape(order.size())};
  for (int axis : order) view.axes.push_back({nodes_[x]->type.shape[axis], axis, 1});
  return Add(std::move(view), {x});
}

NodeId Rewriter::Reshape(NodeId x, Shape shape) {
  if (x == kKeep || nodes_[x]->type.shape == shape) return x;
  return Add(op::Reshape{std::move(shape)}, {x});
}

NodeId Rewriter::Splat(Scalar value, const Shape& shape) {
  const NodeId scalar = Add(op::Constant{Tensor::FromScalar(value)}, {});
  op::View repeat;
  for (Expr extent : shape) repeat.axes.push_back({extent});
  return shape.empty() ? scalar : Add(std::move(repeat), {scalar});
}

std::optional<Scalar> Rewriter::SplatValue(NodeId id) const {
  const Node& source = *nodes_[nodes_[id]->Is<op::View>() ? nodes_[id]->operands[0] : id];
  if (!source.Is<op::Constant>() || source.type.rank() > 0) return std::nullopt;
  return source.As<op::Constant>()->value.Get(0);
}

NodeId Rewriter::Simplified(const Node& node) {
  if (depth_ == kMaxDepth) return kKeep;
  for (Rule rule : rules_) {
    ++depth_;
    const NodeId simpler = rule(node, *this);
    --depth_;
    // Symbolic extents that are summed in another order may be equal without looking it.
    if (simpler != kKeep && nodes_[simpler]->type == node.type) return simpler;
  }
  return kKeep;
}

NodeId Rewriter::Intern(const Node* node) {
  nodes_.push_back(node);
  const auto [found, is_new] = distinct_.insert(static_cast<NodeId>(nodes_.size() - 1));
  if (is_new) {
    room_for_constants_ -= ConstantBytes(*node);
  } else {
    nodes_.pop_back();
  }
  return *found;
}

NodeId Rewriter::Intern(Node node) {
  const NodeId id = Intern(&added_.emplace_back(std::move(node)));
  if (nodes_[id] != &added_.back()) added_.pop_back();
  return id;
}

Graph Rewriter::LiveNodes(const Graph& old) {
  std::vector<bool> live(nodes_.size());
  for (const Output& output : old.outputs()) live[copies_[output.node]] = true;
  bool same = nodes_.size() == old.size();
  for (auto id = static_cast<NodeId>(nodes_.size()); id-- > 0;) {
    const Node& node = *nodes_[id];
    live[id] = live[id] || node.Is<op::Parameter>();
    same = same && live[id] && copies_[id] == id &&
           (&node == &old[id] || (node.op == old[id].op && node.operands == old[id].operands &&
                                  node.name == old[id].name));
    for (NodeId operand : node.operands) live[operand] = live[operand] || live[id];
  }
  if (same) return old;
  Graph graph;
  std::vector<NodeId> ids(nodes_.size());
  auto added = added_.begin();
  for (size_t id = 0; id < nodes_.size(); ++id) {
    Node* const own = added != added_.end() && nodes_[id] == &*added ? &*added++ : nullptr;
    if (!live[id]) continue;
    Node node = own != nullptr ? std::move(*own) : Node(*nodes_[id]);
    for (NodeId& operand : node.operands) operand = ids[operand];
    ids[id] = graph.Append(std::move(node));
  }
  for (const auto& [name, id] : old.outputs()) graph.AddOutput(name, ids[copies_[id]]);
  graph.ShareNotesOf(old);
  return graph;
}

size_t Rewriter::Computation::operator()(NodeId id) const { return HashComputation(*(*nodes)[id]); }

bool Rewriter::Computation::operator()(NodeId a, NodeId b) const {
  return SameComputation(*(*nodes)[a], *(*nodes)[b]);
}

Graph WithoutDeadNodes(const Graph& graph) {
  return ReplaceNodes(graph, [](NodeId, Rewriter&) { return kKeep; });
}

}  // namespace cinn_like
