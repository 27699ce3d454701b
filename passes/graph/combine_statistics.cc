#include <optional>
#include <utility>
#include <vector>

#include "hlir/sensitive_values.h"
#include "passes/graph/passes.h"
#include "passes/graph/rewriter.h"
#include "passes/graph/row_values.h"

namespace cinn_like {
namespace {

using enum ScalarOp;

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
    absl::FunctionRef<bool(const Type& operand, const op::Reduce&)> worthwhile) {
  const std::vector<bool> sensitive = SensitiveValues(graph);
  absl::flat_hash_map<NodeId, Replacement> replacements;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const auto* sum = node.As<op::Reduce>();
    if (sum == nullptr || sum->combiner != Combiner::kSum || !IsFloat(node.type.dtype)) continue;
    const Node& terms = graph[Unwidened(graph, node.operands[0])];
    std::optional<RowValue> first = MatchMoments(graph, terms, sum->axes);
    const op::Reduce combined{first ? Combiner::kMoments : Combiner::kMaxAndExpSum, sum->axes};
    // A mean of partial means may be inexact where the sum over its count is not.
    if (first && sensitive[first->reduction]) continue;
    if (!first) first = MatchExpSum(graph, terms, sum->axes);
    // The two fields share a type. The count in AddSecond needs more than 16 bits.
    if (!first || graph[first->reduction].type != node.type) continue;
    if (first->rounding && IsNarrowFloat(node.type.dtype)) continue;
    const NodeId x = graph[first->reduction].operands[0];
    const bool ends_dot = combined.combiner == Combiner::kMaxAndExpSum &&
                          IsPrivate(graph, node.operands[0]) &&
                          IsPrivate(graph, terms.operands[0]) &&
                          sum->axes == Axes{node.type.rank()} && IsEpilogue(graph, x);
    if (!ends_dot && !worthwhile(graph[x].type, combined)) continue;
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
