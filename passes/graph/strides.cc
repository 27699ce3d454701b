#include "passes/graph/strides.h"

#include <numeric>

#include "hlir/expr_bounds.h"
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
  for (int step = 0; step < 2 * kMaxSteps && Moves(r[id]); ++step, id = r[id].operands[0]) {
    if (IsTooIntricate(index, kViewIndexBudget)) break;
    index = OperandIndex(r[id], r[r[id].operands[0]].type.shape, index);
  }
  strides.source = id;
  Expr position = 0;
  for (size_t axis = 0; axis < index.size(); ++axis)
    position = position * r[id].type.shape[axis] + index[axis];

  Substitution first;
  for (Expr symbol : symbols) {
    if (!symbol.is_constant()) first.Replace(symbol, 0);
  }
  strides.offset = first(position);
  for (Expr symbol : symbols) {
    if (symbol.is_constant()) {
      strides.steps.emplace_back(0);
      continue;
    }
    const Expr rest = Substitution{{symbol, 0}}(position);
    const Expr step = first(Substitution{{symbol, 1}}(position)) - strides.offset;
    const bool even = position.valid() && position == rest + step * symbol;
    strides.steps.push_back(even ? std::optional(step) : std::nullopt);
  }
  return strides;
}

std::vector<int> AxesInOrder(int rank) {
  std::vector<int> axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

}  // namespace cinn_like
