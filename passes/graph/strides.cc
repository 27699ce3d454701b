#include "passes/graph/strides.h"

#include "hlir/expr_bounds.h"
#include "hlir/expr_sizes.h"
#include "passes/graph/row_values.h"

namespace cinn_like {

bool Strides::HasVectorsAlong(int axis) const {
  const int length = VectorLength(type.dtype);
  for (int other = 0; other < type.rank(); ++other) {
    if (other != axis && !(steps[other] && ProvablyDivisible(*steps[other], length))) return false;
  }
  return steps[axis] == Expr(1) && ProvablyDivisible(type.shape[axis], length) &&
         ProvablyDivisible(offset, length);
}

Strides StridesOf(NodeId id, const Rewriter& r) {
  Strides strides{.type = r[id].type};
  const Shape symbols = AnyIndex(strides.type.shape);
  Shape index = symbols;
  for (int step = 0; step < 2 * kMaxSteps && IsView(r[id]); ++step, id = r[id].operands[0]) {
    if (IsTooIntricate(index, kViewIndexBudget)) break;
    index = OperandIndex(r[id], r[r[id].operands[0]].type.shape, index);
  }
  strides.source = id;
  const Expr position = Flatten(index, r[id].type.shape);
  Substitution first;
  for (Expr symbol : symbols) {
    if (!symbol.is_constant()) first.Replace(symbol, 0);
  }
  strides.offset = first(position);
  for (Expr symbol : symbols) {
    const std::optional<Expr> step = StrideAlong(position, symbol);
    strides.steps.push_back(position.valid() && step && IsSize(*step) ? step : std::nullopt);
  }
  return strides;
}

}  // namespace cinn_like
