#include "passes/group/indexing.h"

#include <algorithm>
#include <numeric>

namespace cinn_like {

Coordinates Unflatten(Expr position, const Shape& shape) {
  Coordinates coordinates(shape.size());
  for (size_t axis = shape.size(); axis-- > 1;) {
    coordinates[axis] = position % shape[axis];
    position = position / shape[axis];
  }
  if (!shape.empty() && shape[0] != 1) coordinates[0] = position;
  return coordinates;
}

Expr Flatten(const Coordinates& coordinates, const Shape& shape) {
  Expr position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    position = position * shape[axis] + coordinates[axis];
  return position;
}

Expr PositionInOperand(const op::View& view, const Shape& operand, Expr position) {
  Shape shape;
  for (const op::View::Axis& axis : view.axes) shape.push_back(axis.extent);
  const Coordinates at = Unflatten(position, shape);
  Coordinates source(view.starts.begin(), view.starts.end());
  for (size_t i = 0; i < shape.size(); ++i) {
    const op::View::Axis& axis = view.axes[i];
    if (axis.step != 0) source[axis.source] = source[axis.source] + at[i] * axis.step;
  }
  return Flatten(source, operand);
}

absl::InlinedVector<int, 6> SharedAxes(const Graph& graph, NodeId id, int operand) {
  const Node& node = graph[id];
  const Shape& from = graph[node.operands[operand]].type.shape;
  const int rank = node.type.rank();
  absl::InlinedVector<int, 6> axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  if (const auto* view = node.As<op::View>()) {
    for (int i = 0; i < rank; ++i) axes[i] = view->axes[i].step == 1 ? view->axes[i].source : -1;
  } else if (const auto* reduce = node.As<op::Reduce>()) {
    for (int reduced : reduce->axes) {
      for (int& axis : axes) axis += axis >= reduced ? 1 : 0;
    }
  } else if (const auto* gather = node.As<op::Gather>(); gather != nullptr && operand == 0) {
    std::fill(axes.begin(), axes.end(), -1);
    for (size_t axis = 0; axis < from.size(); ++axis) {
      if (gather->follows[axis] >= 0) axes[gather->follows[axis]] = static_cast<int>(axis);
    }
  }
  for (int i = 0; i < rank; ++i) {
    if (axes[i] >= 0 && from[axes[i]] != node.type.shape[i]) axes[i] = -1;
  }
  return axes;
}

std::optional<Digits> DigitsOf(Expr expr, Expr position, int64_t extent) {
  Digits digits;
  for (auto [weight, atom] : expr.addends()) {
    // Takes the constant right operand off the atom, if it is of this kind.
    const auto peel = [&atom = atom](Atom::Kind kind) -> std::optional<int64_t> {
      if (atom == nullptr || atom->kind != kind || !atom->b.is_constant()) return std::nullopt;
      return std::exchange(atom, atom->a.atom())->b.value();
    };
    const std::optional<int64_t> size = peel(Atom::kMod);
    const int64_t stride = peel(Atom::kDiv).value_or(1);
    if (atom == nullptr || atom != position.atom() || extent % stride != 0) return std::nullopt;
    digits.push_back({stride, size.value_or(extent / stride), weight});
  }
  std::sort(digits.begin(), digits.end(), [](Digit a, Digit b) { return a.stride < b.stride; });
  int64_t end = 1;
  for (const Digit& digit : digits) {
    if (digit.stride % end != 0) return std::nullopt;
    end = digit.stride * digit.size;
  }
  if (extent % end != 0) return std::nullopt;
  return digits;
}

std::optional<RowSplit> RowSplit::Create(Expr row, int64_t elements, int64_t rows) {
  std::optional<Digits> digits = DigitsOf(row, Position(elements), elements);
  if (!digits || row.constant_part() != 0) return std::nullopt;
  Digits by_weight = *digits;
  std::sort(by_weight.begin(), by_weight.end(),
            [](Digit a, Digit b) { return a.weight < b.weight; });
  int64_t count = 1;
  for (const Digit& digit : by_weight) {
    if (digit.weight != count) return std::nullopt;
    count *= digit.size;
  }
  if (count != rows) return std::nullopt;
  RowSplit split;
  split.digits_ = *std::move(digits);
  split.row_length_ = elements / rows;
  return split;
}

Expr RowSplit::RowOf(Expr position) const {
  Expr row = 0;
  for (const Digit& digit : digits_)
    row = row + position / digit.stride % digit.size * digit.weight;
  return row;
}

Expr RowSplit::PositionOf(Expr row, Expr inner) const {
  // The digits of `inner` fill the gaps between those of the row, in order.
  Expr position = 0;
  int64_t end = 1;
  for (const Digit& digit : digits_) {
    const int64_t gap = digit.stride / end;
    position = position + inner % gap * end + row / digit.weight % digit.size * digit.stride;
    inner = inner / gap;
    end = digit.stride * digit.size;
  }
  return position + inner * end;
}

}  // namespace cinn_like
