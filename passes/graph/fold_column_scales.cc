#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "hlir/sensitive_values.h"
#include "passes/graph/epilogues.h"
#include "passes/graph/passes.h"
#include "passes/graph/row_values.h"
#include "passes/graph/strides.h"
#include "passes/graph/weights.h"

namespace cinn_like {
namespace {

using enum ScalarOp;

// If no weight of a column is as large as this, too many would lose digits as subnormals.
constexpr double kLeastHalfWeight = 0x1p-8;
constexpr double kLeastWeight = 0x1p-120;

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

// A matrix with each column times its scale, or each row if it is `transposed`. Nothing if `stored`
// could not hold one of them to its usual precision.
template <typename T>
std::optional<Tensor> ScaledMatrix(const Tensor& matrix, bool transposed,
                                   const std::vector<double>& scales, DType stored) {
  const double least = Scalar::FromBits(stored, 1).ToDouble();
  Tensor scaled(matrix.dtype(), matrix.shape());
  const auto* from = reinterpret_cast<const T*>(matrix.data());
  auto* to = reinterpret_cast<T*>(scaled.data());
  std::vector<double> greatest(scales.size());
  for (int64_t i = 0; i < matrix.shape()[0]; ++i) {
    for (int64_t j = 0; j < matrix.shape()[1]; ++j, ++from, ++to) {
      const int64_t column = transposed ? i : j;
      const double product = *from * scales[column];
      const double size = std::abs(product);
      if (std::isfinite(*from)) greatest[column] = std::max(greatest[column], size);
      // A weight that became 0 would make NaN of an infinity.
      *to = static_cast<T>(size > 0 && size < least ? std::copysign(least, product) : product);
    }
  }
  const auto fits = [&](double size) {
    return size == 0 || (size >= (stored == kF16 ? kLeastHalfWeight : kLeastWeight) &&
                         std::isfinite(Scalar::FromDouble(stored, size).ToDouble()));
  };
  return std::ranges::all_of(greatest, fits) ? std::optional(scaled) : std::nullopt;
}

// `weights` with each column times its scale, or kKeep if their type cannot hold that.
NodeId ScaledWeights(NodeId weights, const std::vector<double>& scales, Rewriter& r) {
  const DType dtype = r[weights].type.dtype;
  const bool transposed = IsStoredTransposed(weights, r);
  if (transposed) weights = Transposed(weights, r);
  const DType wide = ComputeType(dtype);
  std::optional<Tensor> matrix = ValueOfWeight(r.Cast(weights, wide), r);
  if (matrix)
    matrix = (wide == kF32 ? ScaledMatrix<float> : ScaledMatrix<double>)(*matrix, transposed,
                                                                         scales, dtype);
  if (!matrix) return kKeep;
  NodeId scaled = r.Add(op::Constant{*matrix}, {});
  if (dtype != wide) scaled = Evaluated(r.Cast(scaled, dtype), r);
  return transposed ? Transposed(scaled, r) : scaled;
}

std::optional<std::vector<double>> FiniteElements(NodeId vector, const Rewriter& r) {
  const std::optional<Tensor> value = ValueOfWeight(vector, r);
  if (!value) return std::nullopt;
  const std::vector<double> elements = value->ToDoubles();
  const auto is_finite = [](double x) { return std::isfinite(x); };
  return std::ranges::all_of(elements, is_finite) ? std::optional(elements) : std::nullopt;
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
  const std::optional<std::vector<double>> factors = FiniteElements(scales, r);
  if (!factors || !FiniteElements(shifts, r)) return kKeep;
  // The model never holds the scaled sum without its shift.
  op::Dot op = *dot.As<op::Dot>();
  op.sum = op::Dot::kUnrounded;
  r.SetName(dot.name);
  NodeId y = r.Reshape(r.Add(op, {r.CopyOf(dot.operands[0]), ScaledWeights(weights, *factors, r)}),
                       type.shape);
  r.SetName(graph[chain.back()].name);
  if (type.dtype != dot.type.dtype) y = r.Cast(y, type.dtype);
  return r.Map(kAdd, {y, Spread(Evaluated(shifts, r), type.shape, type.rank() - 1, r)});
}

}  // namespace

Graph FoldColumnScales(const Graph& graph) {
  const Epilogues epilogues(graph);
  const std::vector<bool> sensitive = SensitiveValues(graph);
  absl::flat_hash_map<NodeId, std::vector<NodeId>> chains;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!epilogues.HasWeights(id) || sensitive[id]) continue;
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
