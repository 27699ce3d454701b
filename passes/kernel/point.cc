#include "passes/kernel/point.h"

#include <cmath>

namespace cinn_like {

Point::Point(LoweringContext& context, const Group& group, Place row, Place inner, Expr length,
             const RowResults& results)
    : TermValues(context, group, {{group.row(), row.index}, {Group::Inner(length), inner.index}}),
      results_(&results),
      row_(row),
      inner_(inner) {}

kir::Id Point::Exists(const Term& term) const {
  return context().builder.Both(term.varies_by_row ? row_.mask : kir::kNone,
                                term.length != 1 ? inner_.mask : kir::kNone);
}

kir::Id Point::Result(const Term& term) const { return ResultOf(context(), *results_, term); }

kir::Id ResultOf(LoweringContext& context, const RowResults& results, const Term& term) {
  kir::Builder& b = context.builder;
  const Node& node = context.graph[term.node];
  const op::Reduce& reduce = *node.As<op::Reduce>();
  const kir::Id result = results[term.stage].value().Result(reduce.field);
  // For these two, the state without elements does not give what a reduction of nothing does.
  const bool is_mean = reduce.combiner == Combiner::kMoments && reduce.field == 0;
  if (!is_mean && (reduce.combiner != Combiner::kMaxAndExpSum || reduce.field == 0)) return result;
  Expr count = 1;
  for (int axis : reduce.axes) count = count * context.graph[node.operands[0]].type.shape[axis];
  if (count.range().min > 0) return result;
  return b.Select(b.Below(0, count), result, b.Constant(b.TypeOf(result), is_mean ? NAN : 0));
}

}  // namespace cinn_like
