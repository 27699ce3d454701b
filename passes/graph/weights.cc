#include "passes/graph/weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "hlir/reference/evaluate.h"
#include "passes/graph/row_values.h"
#include "passes/graph/strides.h"

namespace cinn_like {
namespace {

// Keeps the passes linear.
constexpr size_t kMostNodes = 96;
constexpr int64_t kFewElements = 1 << 18;

// `id` and all that it depends on, ascending.
std::optional<std::vector<NodeId>> ConstantNodes(NodeId id, const Rewriter& r) {
  if (id == kKeep) return std::nullopt;
  std::vector<NodeId> nodes = {id};
  for (size_t next = 0; next < nodes.size(); ++next) {
    const Node& node = r[nodes[next]];
    if (node.Is<op::Parameter>() || node.Is<op::Dot>() || !StaticShape(node.type.shape))
      return std::nullopt;
    for (NodeId operand : node.operands) {
      if (std::ranges::count(nodes, operand) == 0) nodes.push_back(operand);
      if (nodes.size() > kMostNodes) return std::nullopt;
    }
  }
  int64_t stored = kFewElements;
  int64_t most = 0;
  for (NodeId part : nodes) {
    const int64_t elements = r[part].type.elements().value();
    stored += r[part].Is<op::Constant>() ? elements : 0;
    most = std::max(most, elements);
  }
  // A broadcast on the way could make it any amount of work.
  if (most > 2 * stored) return std::nullopt;
  std::ranges::sort(nodes);
  return nodes;
}

}  // namespace

bool IsWeight(NodeId id, const Rewriter& r) {
  const std::optional<std::vector<NodeId>> nodes = ConstantNodes(id, r);
  if (!nodes) return false;
  const Type& type = r[id].type;
  int64_t elements = 0;
  for (NodeId part : *nodes) {
    if (r[part].Is<op::Constant>() && SizeOf(r[part].type.dtype) >= SizeOf(type.dtype))
      elements += r[part].type.elements().value();
  }
  // This leaves room for padding.
  return type.elements().value() < 2 * elements;
}

std::optional<Tensor> ValueOfWeight(NodeId id, const Rewriter& r) {
  const std::optional<std::vector<NodeId>> nodes = ConstantNodes(id, r);
  if (!nodes || !r.has_room_for_constants()) return std::nullopt;
  Graph graph;
  absl::flat_hash_map<NodeId, NodeId> copies;
  for (NodeId part : *nodes) {
    std::vector<NodeId> operands = r[part].operands;
    for (NodeId& operand : operands) operand = copies[operand];
    copies[part] = graph.Add(r[part].op, std::move(operands)).value();
  }
  graph.AddOutput("weight", copies[id]);
  absl::StatusOr<NamedTensors> outputs = Evaluate(graph, {}, r.numerics());
  return outputs.ok() ? std::optional(outputs->front().tensor) : std::nullopt;
}

NodeId Evaluated(NodeId id, Rewriter& r) {
  std::optional<Tensor> value = ValueOfWeight(id, r);
  return value ? r.Add(op::Constant{*std::move(value)}, {}) : id;
}

NodeId Transposed(NodeId matrix, Rewriter& r) {
  if (matrix == kKeep) return kKeep;
  std::vector<int> order = InOrder(r[matrix].type.rank());
  std::swap(order.end()[-2], order.back());
  return r.Transpose(matrix, order);
}

bool IsStoredTransposed(NodeId matrix, const Rewriter& r) {
  const Strides strides = StridesOf(matrix, r);
  const auto& [dtype, shape] = strides.type;
  const bool rows_fit = ProvablyDivisible(shape.end()[-2], VectorLength(dtype));
  if (rows_fit != ProvablyDivisible(shape.back(), VectorLength(dtype))) return rows_fit;
  return strides.steps.back() != Expr(1);
}

NodeId ChangedBeneathMaps(NodeId id, Rewriter& r, absl::FunctionRef<NodeId(NodeId)> change,
                          int depth) {
  if (const NodeId changed = change(id); changed != kKeep) return changed;
  const NodeId source = StridesOf(id, r).source;
  if (!r[source].Is<op::Map>() || depth == kMaxSteps / 2) return id;
  std::vector<NodeId> moves;
  for (NodeId move = id; move != source; move = r[move].operands[0]) moves.push_back(move);
  std::vector<NodeId> operands = r[source].operands;
  bool changed = false;
  for (NodeId& operand : operands) {
    for (size_t i = moves.size(); i-- > 0;) operand = r.Add(r[moves[i]].op, {operand});
    if (operand == kKeep) return id;
    const NodeId better = ChangedBeneathMaps(operand, r, change, depth + 1);
    changed |= std::exchange(operand, better) != better;
  }
  return changed ? r.Add(r[source].op, std::move(operands)) : id;
}

std::vector<bool> FromConstants(const Graph& graph) {
  std::vector<bool> constant;
  for (const Node& node : graph.nodes()) {
    constant.push_back(!node.Is<op::Parameter>() &&
                       std::ranges::all_of(node.operands, [&](NodeId x) { return constant[x]; }));
  }
  return constant;
}

float GreatestFinite(const Tensor& tensor) {
  const char* const end = tensor.data() + tensor.byte_size();
  float greatest = 0;
  for (const char* at = tensor.data(); at != end; at += sizeof(float)) {
    float x = 0;
    std::memcpy(&x, at, sizeof(x));
    if ((x > greatest || -x > greatest) && std::isfinite(x)) greatest = std::abs(x);
  }
  return greatest;
}

}  // namespace cinn_like
