#include <algorithm>
#include <cmath>

#include "hlir/expr_sizes.h"
#include "hlir/index_ops.h"
#include "hlir/ops.h"
#include "passes/graph/passes.h"
#include "passes/graph/rebuild.h"
#include "passes/graph/row_values.h"

namespace cinn_like {
namespace {

using enum ScalarOp;

// One thread writes so many elements, or rows this short, in less time than it takes to sort them.
constexpr int64_t kMostElementsInOrder = int64_t{1} << 16;
constexpr int64_t kWidestInOrder = 15;
// With narrower rows, to look up where each one's updates are costs more than to write the row.
constexpr int64_t kNarrowestByOwner = 8;

// Whether the indices of each entry of the batch count up, from any start.
bool CountsUp(const Graph& graph, NodeId id, int axis, int depth = 0) {
  const Node& node = graph[id];
  if (node.Is<op::Iota>()) return true;
  if (const auto* view = node.As<op::View>(); view != nullptr && depth < kMaxSteps)
    return view->axes[axis].step != 0 &&
           CountsUp(graph, node.operands[0], view->axes[axis].source, depth + 1);
  for (int side = 0; side < 2 && node.Is(kAdd) && depth < kMaxSteps; ++side) {
    const auto* start = graph[node.operands[side]].As<op::View>();
    if (start != nullptr && start->axes[axis].step == 0)
      return CountsUp(graph, node.operands[1 - side], axis, depth + 1);
  }
  return false;
}

// The updates of each entry of the batch, in the order of their rows. Those that are dropped come
// last, as if for one more row.
class SortedUpdates {
 public:
  SortedUpdates(Value indices, Expr rows)
      : b_(indices.builder()),
        axis_(indices.rank() - 1),
        place_(BroadcastTo(b_.Iota(indices.shape().back()), indices.shape())),
        keys_(b_.Add(op::Sort{axis_, indices.shape().back(), op::Sort::kPositionBits, rows},
                     {Min(Cast(indices, kU64), Cast(b_.Extent(rows), kU64)) * op::Sort::kLongest +
                      Cast(place_, kU64)})) {}

  Value place() const { return place_; }
  // Whether it is the first of its row's updates, or the last.
  Value IsFirst() const { return Ends(b_.Extent(-1), b_.Extent(0)); }
  Value IsLast() const { return Ends(b_.Extent(1), b_.Extent(place_.shape().back() - 1)); }
  // Its row where it is `chosen`, and elsewhere none.
  Value RowIf(Value chosen) const { return Select(chosen, RowIn(keys_), b_.Extent(-1)); }

  Value InOrder(Value updates) const {
    const Value positions =
        Cast(Map(kAnd, {keys_, ScalarLike(keys_, op::Sort::kLongest - 1)}), kI64);
    return GatherClamped(updates, ForEachColumn(positions, updates.shape()), axis_);
  }

 private:
  static Value RowIn(Value keys) {
    return Cast(Map(kShiftRight, {keys, ScalarLike(keys, op::Sort::kPositionBits)}), kI64);
  }
  Value Ends(Value step, Value end) const {
    const Value neighbour = RowIn(GatherClamped(keys_, place_ + step, axis_));
    return Map(kOr, {Map(kEqual, {place_, end}), Map(kNotEqual, {RowIn(keys_), neighbour})});
  }

  Builder& b_;
  const int axis_;
  const Value place_;
  const Value keys_;
};

// `indices` broadcast to the batch of `data`.
Value WriteDistinct(Value data, Value indices, Value updates,
                    std::optional<Combiner> combiner = {}) {
  Shape shape = updates.shape();
  shape.pop_back();
  return data.builder().Add(op::Scatter{combiner, /*distinct=*/true},
                            {data, BroadcastTo(indices, shape), updates});
}

// `firsts` and `lengths` broadcast to the batch of `values`.
Value FoldRuns(Combiner combiner, Value values, Value firsts, Value lengths) {
  Shape shape = values.shape();
  shape.pop_back();
  shape.back() = firsts.shape().back();
  return values.builder().Add(
      op::RaggedReduce{combiner},
      {Widened(values), BroadcastTo(firsts, shape), BroadcastTo(lengths, shape)});
}

// The last update of each row folds them all, and writes that row alone.
Value FoldByUpdate(Combiner combiner, Value data, const SortedUpdates& sorted, Value updates) {
  const Value zero = data.builder().Extent(0);
  const Value firsts = Scan(Combiner::kMax, Select(sorted.IsFirst(), sorted.place(), zero), -1);
  const Value lengths = Select(sorted.IsLast(), sorted.place() - firsts + 1, zero);
  return WriteDistinct(data, sorted.RowIf(sorted.IsLast()),
                       FoldRuns(combiner, updates, firsts, lengths), combiner);
}

// Each row of the result looks up where its updates are, so the result is written once.
Value FoldByOwner(Combiner combiner, Value data, const SortedUpdates& sorted, Value updates,
                  bool may_be_negative_zero) {
  Shape rows = sorted.place().shape();
  Shape column = rows;
  column.push_back(1);
  rows.back() = data.shape().end()[-2];
  const auto table_of = [&](Value chosen, Value places) {
    Shape table = rows;
    table.push_back(1);
    const Value zeros = BroadcastTo(data.builder().Constant(kI32, 0), table);
    return Cast(
        Reshape(WriteDistinct(zeros, sorted.RowIf(chosen), Reshape(Cast(places, kI32), column)),
                rows),
        kI64);
  };
  const Value firsts = table_of(sorted.IsFirst(), sorted.place());
  const Value limits = table_of(sorted.IsLast(), sorted.place() + 1);
  const Value folded =
      Map(StepOf(combiner), {Widened(data), FoldRuns(combiner, updates, firsts, limits - firsts)});
  if (combiner != Combiner::kSum || !may_be_negative_zero) return Cast(folded, data.dtype());
  return Select(ForEachColumn(Less(firsts, limits), data.shape()), Cast(folded, data.dtype()),
                data);
}

// Entries of the batch that have the same indices share their sort.
Value WithoutRepeats(const Node& node, Value indices) {
  const auto* view = node.As<op::View>();
  for (int axis = 0; view != nullptr && axis + 1 < indices.rank(); ++axis) {
    if (view->axes[axis].step == 0 && ProvablyLess(0, view->axes[axis].extent))
      indices = Slice(indices, axis, 0, 1);
  }
  return indices;
}

std::optional<Value> Lowered(const Graph& graph, const Node& node,
                             const std::vector<Value>& operands, bool can_write_in_order) {
  const std::optional<Combiner> combiner = node.As<op::Scatter>()->combiner;
  const Value data = operands[0];
  const Expr rows = data.shape().end()[-2];
  const Expr width = data.shape().back();
  const Expr count = operands[1].shape().back();
  if (count.range().max <= 1 || CountsUp(graph, node.operands[1], operands[1].rank() - 1))
    return WriteDistinct(data, operands[1], operands[2], combiner);
  // In order, a 16-bit sum would be rounded after each update.
  const bool rounds = IsNarrowFloat(data.dtype()) && combiner && *combiner <= Combiner::kProduct;
  if (can_write_in_order && !rounds &&
      (Typical(width) <= kWidestInOrder || Typical(count * width) <= kMostElementsInOrder))
    return std::nullopt;

  const SortedUpdates sorted(WithoutRepeats(graph[node.operands[1]], operands[1]), rows);
  const Value updates = sorted.InOrder(operands[2]);
  if (!combiner) return WriteDistinct(data, sorted.RowIf(sorted.IsLast()), updates);
  const bool is_filled = graph[BeneathViews(graph, node.operands[0])].type.elements() == 1;
  const bool by_owner = (is_filled && Typical(width) >= kNarrowestByOwner) ||
                        ((is_filled || count.is_constant()) && Typical(count) >= Typical(rows));
  if (!by_owner) return FoldByUpdate(*combiner, data, sorted, updates);
  const double fill = SplatOf(graph, node.operands[0]);
  return FoldByOwner(*combiner, data, sorted, updates, std::isnan(fill) || std::signbit(fill));
}

}  // namespace

Graph LowerScatters(const Graph& graph, Numerics numerics, bool can_write_in_order) {
  const auto may_repeat = [](const Node& node) {
    return node.Is<op::Scatter>() && !node.As<op::Scatter>()->distinct;
  };
  if (std::ranges::none_of(graph.nodes(), may_repeat)) return graph;
  Rebuild rebuild(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const std::optional<Value> lowered =
        may_repeat(graph[id])
            ? Lowered(graph, graph[id], rebuild.OperandsOf(id), can_write_in_order)
            : std::nullopt;
    lowered ? rebuild.Replace(id, *lowered) : rebuild.Copy(id);
  }
  return Simplify(rebuild.Finish(), numerics);
}

}  // namespace cinn_like
