#include "hlir/indexing.h"

#include <numeric>

#include "absl/container/flat_hash_set.h"
#include "hlir/expr_sizes.h"

namespace cinn_like {

std::vector<int> InOrder(size_t count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

Coordinates Unflatten(Expr position, const Shape& shape) {
  Coordinates coordinates(shape.size());
  for (size_t axis = shape.size(); axis-- > 1;) {
    coordinates[axis] = position % shape[axis];
    position = position / shape[axis];
  }
  if (!shape.empty() && shape[0] != 1) coordinates[0] = position;
  return coordinates;
}

Expr Flatten(absl::Span<const Expr> coordinates, const Shape& shape) {
  Expr position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    position = position * shape[axis] + coordinates[axis];
  return position;
}

Shape OperandIndex(const Node& node, const Shape& operand, absl::Span<const Expr> index) {
  const auto* view = node.As<op::View>();
  if (view == nullptr) {
    const Coordinates at = Unflatten(Flatten(index, node.type.shape), operand);
    return {at.begin(), at.end()};
  }
  Shape result = view->starts;
  for (size_t i = 0; i < index.size(); ++i) {
    const op::View::Axis& axis = view->axes[i];
    if (axis.step != 0) result[axis.source] = result[axis.source] + index[i] * axis.step;
  }
  return result;
}

std::optional<Expr> StrideAlong(Expr position, Expr symbol) {
  if (symbol.is_constant() || !position.DependsOn(symbol)) return 0;
  const Expr start = Substitution{{symbol, 0}}(position);
  const Expr stride = Substitution{{symbol, 1}}(position)-start;
  if (position != start + stride * symbol) return std::nullopt;
  return stride;
}

void ForEachIndexAtom(std::vector<Expr> positions, absl::FunctionRef<void(const Atom*)> visit) {
  absl::flat_hash_set<const Atom*> seen;
  while (!positions.empty()) {
    const Expr position = positions.back();
    positions.pop_back();
    for (const auto& [coefficient, atom] : position.addends()) {
      if (atom->kind == Atom::kSymbol || IsSize(atom) || !seen.insert(atom).second) continue;
      positions.insert(positions.end(), {atom->a, atom->b});
      visit(atom);
    }
  }
}

}  // namespace cinn_like
