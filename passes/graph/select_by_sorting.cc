#include "hlir/index_ops.h"
#include "hlir/ops.h"
#include "passes/graph/passes.h"
#include "passes/graph/rebuild.h"
#include "passes/graph/unsorted_rows.h"

namespace cinn_like {
namespace {

// The result's place in the sorted row is the number of running sums that are below the limit.
Value BySorting(const op::WeightedSelect& select, Value ranks, Value weights, Value limit) {
  using enum ScalarOp;
  const int axis = ranks.rank() - 1;
  const auto [sorted, positions] = Sort(ranks, axis, ranks.shape().back(), Order::kAscending);
  const Value sums = Scan(Combiner::kSum, GatherClamped(weights, positions, axis), axis);
  const Value is_below = Map(select.exceeds ? kLessEqual : kLess, {sums, limit});
  const Value place = ReduceSum(Cast(is_below, kI64), {axis}, kKeepDims);
  return GatherClamped(Pad(KeysOf(sorted, positions), axis, 0, 1, NoKey(ranks.builder())), place,
                       axis);
}

}  // namespace

Graph SelectBySorting(const Graph& graph, Numerics numerics, int64_t longest) {
  Rebuild rebuild(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto* select = graph[id].As<op::WeightedSelect>();
    const Range length =
        select != nullptr ? graph[graph[id].operands[0]].type.shape.back().range() : Range();
    // A row of one element would have no inner axis.
    if (select == nullptr || (length.max > 1 && length.max <= longest)) {
      rebuild.Copy(id);
      continue;
    }
    const std::vector<Value> operands = rebuild.OperandsOf(id);
    rebuild.Replace(id, BySorting(*select, operands[0], operands[1], operands[2]));
  }
  return Simplify(rebuild.Finish(), numerics);
}

}  // namespace cinn_like
