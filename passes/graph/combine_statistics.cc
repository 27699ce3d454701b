#include "passes/graph/combine_statistics.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>
#include <vector>

#include "passes/graph/rewriter.h"

namespace cinn_like {
namespace {

using enum ScalarOp;
using Axes = std::vector<int>;

// No spelling of a statistic is longer than this, and the bound keeps the pass linear.
constexpr int kMaxSteps = 8;

bool Moves(const Node& node) { return node.Is<op::View>() || node.Is<op::Reshape>(); }

// The element of its operand that a view or reshape has at `index`.
Shape OperandIndex(const Graph& graph, const Node& node, const Shape& index) {
  if (const auto* view = node.As<op::View>()) {
    Shape result = view->starts;
    for (size_t i = 0; i < index.size(); ++i) {
      const op::View::Axis& axis = view->axes[i];
      if (axis.step != 0) result[axis.source] = result[axis.source] + index[i] * axis.step;
    }
    return result;
  }
  Expr flat = 0;
  for (size_t i = 0; i < index.size(); ++i) flat = flat * node.type.shape[i] + index[i];
  const Shape& shape = graph[node.operands[0]].type.shape;
  Shape result(shape.size());
  for (size_t i = shape.size(); i-- > 0; flat = flat / shape[i]) result[i] = flat % shape[i];
  return result;
}

// Looks through a cast from 16 bits to float32, which changes no value.
NodeId Unwidened(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const bool widens = node.Is(kCast) && node.type.dtype == kF32 &&
                      IsNarrowFloat(graph[node.operands[0]].type.dtype);
  return widens ? node.operands[0] : id;
}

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

// The sum in sum/count or sum*(1/count).
std::optional<NodeId> Dividend(const Graph& graph, const Node& node, Expr count) {
  const std::vector<NodeId>& x = node.operands;
  if (node.Is(kDiv) && IsPowerOfCount(graph, x[1], count, 1)) return x[0];
  if (node.Is(kMul) && IsPowerOfCount(graph, x[1], count, -1)) return x[0];
  if (node.Is(kMul) && IsPowerOfCount(graph, x[0], count, -1)) return x[1];
  return std::nullopt;
}

// A value that every element of a row shares, and that comes from reducing that same row.
struct RowValue {
  NodeId reduction = kKeep;
  // The node that divides it by the row's length, if one does.
  std::optional<NodeId> mean;
  // The 16-bit type that it is then rounded to, if it is.
  std::optional<DType> rounding;
  Expr count = 1;
};

// Follows an arbitrary element of `id` back to a reduction of `x` over `axes`. Arriving at the
// element's own row is the proof; shapes alone cannot tell rows from columns.
std::optional<RowValue> TraceRowValue(const Graph& graph, NodeId id, NodeId x, const Axes& axes) {
  RowValue value;
  Shape index;
  Shape row;
  for (Expr extent : graph[x].type.shape) {
    const bool reduced = std::ranges::count(axes, index.size()) > 0;
    index.push_back(Expr::Index(absl::StrCat("row", index.size()), extent));
    if (reduced) value.count = value.count * extent;
    if (!reduced) row.push_back(index.back());
  }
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
    if (Moves(node)) {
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

// What `id` subtracts, if it is x less a reduction of its own rows by `combiner`.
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

// The mean, if `squares` is (x - mean(x))^2.
std::optional<RowValue> MatchMoments(const Graph& graph, const Node& squares, const Axes& axes) {
  if (!squares.Is(kMul) || squares.operands[0] != squares.operands[1]) return std::nullopt;
  const auto centre = [&](NodeId id) {
    const auto value = Subtrahend(graph, id, axes, Combiner::kSum, /*either_order=*/true);
    const bool usable = value && value->mean && (!value->rounding || value->count.is_constant());
    return usable ? value : std::nullopt;
  };
  const std::optional<RowValue> outer = centre(squares.operands[0]);
  if (!outer || outer->rounding) return outer;
  // Centring twice gives the deviations that centring once does, but for the first's rounding.
  std::optional<RowValue> inner = centre(graph[outer->reduction].operands[0]);
  if (inner) inner->rounding.reset();
  return inner ? inner : outer;
}

// The maximum, if `weights` is exp(x - max(x)).
std::optional<RowValue> MatchExpSum(const Graph& graph, const Node& weights, const Axes& axes) {
  if (!weights.Is(kExp)) return std::nullopt;
  const auto value =
      Subtrahend(graph, weights.operands[0], axes, Combiner::kMax, /*either_order=*/false);
  return value && !value->mean && !value->rounding ? value : std::nullopt;
}

// What takes the place of a node.
struct Replacement {
  op::Reduce reduce;
  RowValue first;
};

NodeId AddField(const Graph& graph, const Replacement& replacement, int field, Rewriter& r) {
  op::Reduce reduce = replacement.reduce;
  reduce.field = field;
  return r.Add(std::move(reduce), {r.CopyOf(graph[replacement.first.reduction].operands[0])});
}

// Field 0, arranged as the first reduction is by the time it reaches `id`.
NodeId AddFirst(const Graph& graph, NodeId id, const Replacement& replacement, Rewriter& r) {
  if (id == replacement.first.reduction) return AddField(graph, replacement, 0, r);
  const Node& node = graph[id];
  if (const auto sum = Dividend(graph, node, replacement.first.count)) {
    return AddFirst(graph, *sum, replacement, r);
  }
  return r.Add(node.op, {AddFirst(graph, node.operands[0], replacement, r)});
}

NodeId AddSecond(const Graph& graph, const Replacement& replacement, Rewriter& r) {
  const NodeId sum = AddField(graph, replacement, 1, r);
  const RowValue& first = replacement.first;
  if (!first.rounding) return sum;
  // sum((x - c)^2) = sum((x - mean)^2) + n*(mean - c)^2, where c is the rounded mean.
  const Type& type = r[sum].type;
  const NodeId mean = AddField(graph, replacement, 0, r);
  const NodeId shift = r.Map(kSub, {mean, r.Cast(r.Cast(mean, *first.rounding), type.dtype)});
  const NodeId count = r.Splat(Scalar::FromInt(type.dtype, first.count.value()), type.shape);
  return r.Map(kAdd, {sum, r.Map(kMul, {count, r.Map(kMul, {shift, shift})})});
}

}  // namespace

Graph CombineStatistics(
    const Graph& graph,
    const std::function<bool(const Type& operand, const op::Reduce&)>& worthwhile) {
  absl::flat_hash_map<NodeId, Replacement> replacements;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const auto* sum = node.As<op::Reduce>();
    if (sum == nullptr || sum->combiner != Combiner::kSum || !IsFloat(node.type.dtype)) continue;
    const Node& terms = graph[Unwidened(graph, node.operands[0])];
    std::optional<RowValue> first = MatchMoments(graph, terms, sum->axes);
    const op::Reduce combined{first ? Combiner::kMoments : Combiner::kMaxAndExpSum, sum->axes};
    if (!first) first = MatchExpSum(graph, terms, sum->axes);
    // The two fields share a type. The count in AddSecond needs more than 16 bits.
    if (!first || graph[first->reduction].type != node.type) continue;
    if (first->rounding && IsNarrowFloat(node.type.dtype)) continue;
    if (!worthwhile(graph[graph[first->reduction].operands[0]].type, combined)) continue;
    replacements[first->mean.value_or(first->reduction)] = {combined, *first};
    replacements[id] = {{combined.combiner, combined.axes, /*field=*/1}, *first};
  }
  return ReplaceNodes(graph, [&](NodeId id, Rewriter& r) {
    const auto found = replacements.find(id);
    if (found == replacements.end()) return kKeep;
    const Replacement& replacement = found->second;
    return replacement.reduce.field == 0 ? AddFirst(graph, id, replacement, r)
                                         : AddSecond(graph, replacement, r);
  });
}

}  // namespace cinn_like
