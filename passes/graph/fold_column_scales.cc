#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "passes/graph/epilogues.h"
#include "passes/graph/fold_weights.h"
#include "passes/graph/row_values.h"
#include "passes/graph/strides.h"
#include "passes/graph/weights.h"

namespace cinn_like {
namespace {

using enum ScalarOp;

// If no float16 weight is as large as this, too many would lose digits as subnormals.
constexpr double kLeastScaledWeight = 0x1p-8;

// The nodes from a dot's result to the last that only scales or shifts its columns, if any scales.
std::vector<NodeId> ScalingChain(const Graph& graph, const Epilogues& epilogues, NodeId dot) {
  std::vector<NodeId> chain = {dot};
  size_t length = 0;
  bool scales = false;
  while (chain.size() < 2 * kMaxSteps && epilogues.Next(chain.back()) != kKeep) {
    const NodeId x = chain.back();
    const NodeId id = epilogues.Next(x);
    const Node& node = graph[id];
    chain.push_back(id);
    if (KeepsRows(graph, node) || Unwidened(graph, id) == x) continue;
    const NodeId columns = epilogues.ColumnOperand(id, x);
    const bool multiplies = node.Is(kMul) || (node.Is(kDiv) && node.operands[0] == x);
    if (columns == kKeep ||
        !(multiplies || node.Is(kAdd) || (node.Is(kSub) && node.operands[0] == x)))
      break;
    // One scale for all columns costs an epilogue next to nothing, and is not worth a copy.
    const auto* view = graph[columns].As<op::View>();
    scales |= multiplies && (view == nullptr || view->axes.back().step != 0);
    if (scales) length = chain.size();
  }
  chain.resize(length);
  return chain;
}

// `weights` with each column times its scale, or kKeep if their type cannot hold that.
NodeId ScaledWeights(NodeId weights, NodeId scales, Rewriter& r) {
  const DType dtype = r[weights].type.dtype;
  const bool turned = IsStoredTurned(weights, r);
  if (turned) weights = Turned(weights, r);
  const DType wide = ComputeType(dtype);
  const std::optional<Tensor> product = ValueOfWeight(
      r.Map(kMul, {r.Cast(weights, wide),
                   Spread(r.Cast(scales, wide), r[weights].type.shape, turned ? 0 : 1, r)}),
      r);
  if (!product) return kKeep;
  if (dtype == kF16) {
    const float greatest = GreatestFinite(*product);
    if (greatest < kLeastScaledWeight || std::isinf(Scalar::FromDouble(kF16, greatest).ToDouble()))
      return kKeep;
  }
  NodeId scaled = r.Add(op::Constant{*product}, {});
  if (dtype != wide) scaled = Evaluated(r.Cast(scaled, dtype), r);
  return turned ? Turned(scaled, r) : scaled;
}

NodeId FoldChain(const Graph& graph, const Epilogues& epilogues, const std::vector<NodeId>& chain,
                 Rewriter& r) {
  const Node& dot = graph[chain[0]];
  const NodeId weights = r.CopyOf(dot.operands[1]);
  if (!IsWeight(weights, r)) return kKeep;
  const Shape columns = {dot.type.shape[1]};
  NodeId scales = r.Splat(Scalar::FromInt(kF64, 1), columns);
  NodeId shifts = r.Splat(Scalar::FromDouble(kF64, -0.0), columns);
  for (size_t i = 1; i < chain.size(); ++i) {
    const NodeId operand = epilogues.ColumnOperand(chain[i], chain[i - 1]);
    if (operand == kKeep) continue;
    const ScalarOp op = graph[chain[i]].As<op::Map>()->op;
    const NodeId row = r.Cast(FirstRow(graph, operand, r), kF64);
    shifts = r.Map(op, {shifts, row});
    if (op == kMul || op == kDiv) scales = r.Map(op, {scales, row});
  }
  const Type& type = graph[chain.back()].type;
  shifts = r.Cast(shifts, type.dtype);
  for (NodeId vector : {r.Cast(scales, ComputeType(dot.type.dtype)), shifts}) {
    const std::optional<Tensor> value = ValueOfWeight(vector, r);
    if (!value ||
        !std::ranges::all_of(value->ToDoubles(), [](double x) { return std::isfinite(x); }))
      return kKeep;
  }
  r.SetName(dot.name);
  NodeId y = r.Reshape(
      r.Add(dot.op, {r.CopyOf(dot.operands[0]), ScaledWeights(weights, scales, r)}), type.shape);
  r.SetName(graph[chain.back()].name);
  if (type.dtype != dot.type.dtype) y = r.Cast(y, type.dtype);
  return r.Map(kAdd, {y, Spread(Evaluated(shifts, r), type.shape, type.rank() - 1, r)});
}

}  // namespace

Graph FoldColumnScales(const Graph& graph) {
  const Epilogues epilogues(graph);
  absl::flat_hash_map<NodeId, std::vector<NodeId>> chains;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!epilogues.HasWeights(id)) continue;
    if (std::vector<NodeId> chain = ScalingChain(graph, epilogues, id); !chain.empty())
      chains[chain.back()] = chain;
  }
  if (chains.empty()) return graph;
  return ReplaceNodes(graph, [&](NodeId id, Rewriter& r) {
    const auto found = chains.find(id);
    return found == chains.end() ? kKeep : FoldChain(graph, epilogues, found->second, r);
  });
}

}  // namespace cinn_like
