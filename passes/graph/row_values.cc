#include "passes/graph/row_values.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

namespace cinn_like {
namespace {

using enum ScalarOp;

// Whether `id` repeats count^power, to the precision of its arithmetic.
bool IsPowerOfCount(const Graph& graph, NodeId id, Expr count, int power) {
  const DType dtype = graph[id].type.dtype;
  if (graph[id].Is<op::View>()) id = graph[id].operands[0];
  const Node& node = graph[id];
  if (node.type.rank() > 0) return false;
  if (node.Is<op::Constant>() && count.is_constant()) {
    const double ratio = node.As<op::Constant>()->value.Get(0).ToDouble() /
                         std::pow(static_cast<double>(count.value()), power);
    return std::abs(ratio - 1) <= (dtype == kF64 ? 0x1p-52 : 0x1p-23);
  }
  // A symbolic count is a cast of the one element of an iota.
  if (power != 1 || !node.Is(kCast) || IsNarrowFloat(dtype)) return false;
  const Node& scalar = graph[node.operands[0]];
  return scalar.Is<op::View>() && graph[scalar.operands[0]].op == Op(op::Iota{1, count});
}

}  // namespace

double SplatOf(const Graph& graph, NodeId id) {
  const Node& source = graph[graph[id].Is<op::View>() ? graph[id].operands[0] : id];
  const bool is_splat = source.Is<op::Constant>() && source.type.rank() == 0;
  return is_splat ? source.As<op::Constant>()->value.Get(0).ToDouble()
                  : std::numeric_limits<double>::quiet_NaN();
}

Shape AnyIndex(const Shape& shape) {
  Shape index;
  for (Expr extent : shape) index.push_back(Expr::Index(absl::StrCat("row", index.size()), extent));
  return index;
}

bool KeepsRows(const Graph& graph, const Node& node) {
  if (!IsView(node)) return false;
  const Type& from = graph[node.operands[0]].type;
  if (from.rank() == 0 || node.type.rank() == 0 || from.shape.back() != node.type.shape.back())
    return false;
  const Shape index = AnyIndex(node.type.shape);
  return node.Is<op::Reshape>() ||
         (from.elements() == node.type.elements() &&
          OperandIndex(graph, node, index) ==
              OperandIndex(graph, {op::Reshape{}, node.operands, node.type}, index));
}

bool IsEpilogue(const Graph& graph, NodeId id) {
  bool has_dot = false;
  // With each node, whether its rows are still those of `id`.
  std::vector<std::pair<NodeId, bool>> pending = {{id, true}};
  for (size_t next = 0; next < pending.size(); ++next) {
    const auto [at, same_rows] = pending[next];
    const Node& node = graph[at];
    if (node.Is<op::Reduce>() || next > size_t{4} * kMaxSteps) return false;
    has_dot |= same_rows && node.Is<op::Dot>();
    if (!node.Is<op::Map>() && !IsView(node)) continue;
    for (NodeId x : node.operands)
      pending.emplace_back(x, same_rows && (node.Is<op::Map>() || KeepsRows(graph, node)));
  }
  return has_dot;
}

NodeId Unwidened(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const bool widens = node.Is(kCast) && node.type.dtype == kF32 &&
                      IsNarrowFloat(graph[node.operands[0]].type.dtype);
  return widens ? node.operands[0] : id;
}

std::optional<NodeId> Dividend(const Graph& graph, const Node& node, Expr count) {
  const std::vector<NodeId>& x = node.operands;
  if (node.Is(kDiv) && IsPowerOfCount(graph, x[1], count, 1)) return x[0];
  if (node.Is(kMul) && IsPowerOfCount(graph, x[1], count, -1)) return x[0];
  if (node.Is(kMul) && IsPowerOfCount(graph, x[0], count, -1)) return x[1];
  return std::nullopt;
}

std::optional<RowValue> TraceRowValue(const Graph& graph, NodeId id, NodeId x, const Axes& axes) {
  // A scalar has no last axis for a caller to name.
  if (graph[x].type.rank() == 0) return std::nullopt;
  RowValue value;
  Shape index = AnyIndex(graph[x].type.shape);
  Shape row = index;
  for (int axis : axes) value.count = value.count * graph[x].type.shape[axis];
  for (size_t i = axes.size(); i-- > 0;) row.erase(row.begin() + axes[i]);
  for (int step = 0; step < kMaxSteps; ++step) {
    id = Unwidened(graph, id);
    const Node& node = graph[id];
    if (const auto* reduce = node.As<op::Reduce>()) {
      value.reduction = id;
      const bool same = Unwidened(graph, node.operands[0]) == Unwidened(graph, x);
      return same && reduce->axes == axes && index == row ? std::optional(value) : std::nullopt;
    }
    if (const auto sum = value.mean ? std::nullopt : Dividend(graph, node, value.count)) {
      value.mean = std::exchange(id, *sum);
      continue;
    }
    if (IsView(node)) {
      index = OperandIndex(graph, node, index);
    } else if (node.Is(kCast) && IsNarrowFloat(node.type.dtype) && !value.mean && !value.rounding) {
      value.rounding = node.type.dtype;
    } else {
      break;
    }
    id = node.operands[0];
  }
  return std::nullopt;
}

std::optional<RowValue> Subtrahend(const Graph& graph, NodeId id, const Axes& axes,
                                   Combiner combiner, bool either_order) {
  const Node& node = graph[Unwidened(graph, id)];
  if (!node.Is(kSub)) return std::nullopt;
  for (int side = 0; side < (either_order ? 2 : 1); ++side) {
    const auto value = TraceRowValue(graph, node.operands[1 - side], node.operands[side], axes);
    if (value && graph[value->reduction].As<op::Reduce>()->combiner == combiner) return value;
  }
  return std::nullopt;
}

std::optional<RowValue> MatchExpSum(const Graph& graph, const Node& weights, const Axes& axes) {
  if (!weights.Is(kExp)) return std::nullopt;
  const auto value =
      Subtrahend(graph, weights.operands[0], axes, Combiner::kMax, /*either_order=*/false);
  return value && !value->mean && !value->rounding ? value : std::nullopt;
}

}  // namespace cinn_like
