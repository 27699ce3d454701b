#include "passes/lower/point.h"

namespace cinn_like {

Point::Point(LoweringContext& context, const Group& group, Place row, Place inner, int64_t length,
             const RowResults& results)
    : TermValues(context, group, {{group.row(), row.index}, {Group::Inner(length), inner.index}}),
      results_(&results),
      row_(row),
      inner_(inner) {}

kir::Id Point::Exists(const Term& term) const {
  return context().builder.Both(term.varies_by_row ? row_.mask : kir::kNone, term.length > 1 ? inner_.mask : kir::kNone);
}

kir::Id Point::Result(const Term& term) const {
  return (*results_)[term.stage].value().Result(context().graph[term.node].As<op::Reduce>()->field);
}

}  // namespace cinn_like
