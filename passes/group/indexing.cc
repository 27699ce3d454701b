#include "passes/group/indexing.h"

#include <algorithm>
#include <numeric>

#include "hlir/expr_sizes.h"
#include "passes/group/group.h"

namespace cinn_like {
namespace {

// Orders the digits so that each one's `key` divides those after it, if there is such an order.
void SortByDivisibility(Digits& digits, Expr Digit::* key) {
  for (size_t i = 0; i < digits.size(); ++i) {
    for (size_t j = i + 1; j < digits.size(); ++j) {
      if (ProvablyDivisible(digits[i].*key, digits[j].*key)) std::swap(digits[i], digits[j]);
    }
  }
}

}  // namespace

std::optional<Roll> AsRoll(const Graph& graph, const Node& node) {
  if (!node.Is<op::Concat>() || node.operands.size() != 2) return std::nullopt;
  const int axis = node.As<op::Concat>()->axis;
  const Node& end = graph[node.operands[0]];
  const Node& start = graph[node.operands[1]];
  if (!end.Is<op::View>() || !start.Is<op::View>() || end.operands != start.operands)
    return std::nullopt;
  op::View whole = *start.As<op::View>();
  op::View rest = *end.As<op::View>();
  // A part of one element does not say which way it runs.
  op::View::Axis along = whole.axes[axis].step != 0 ? whole.axes[axis] : rest.axes[axis];
  const Expr by = whole.axes[axis].extent;
  const auto follows = [&](const op::View::Axis& part) {
    return part.extent == 1 || (part.source == along.source && part.step == along.step);
  };
  if (along.step == 0 || !follows(whole.axes[axis]) || !follows(rest.axes[axis]))
    return std::nullopt;
  along.extent = node.type.shape[axis];
  whole.axes[axis] = rest.axes[axis] = along;
  rest.starts[along.source] = rest.starts[along.source] - by * along.step;
  if (rest != whole) return std::nullopt;
  return Roll{{std::move(whole), start.operands, node.type}, axis, by};
}

Expr RowsBeforeAxis(const Node& concat) {
  return Product(absl::MakeConstSpan(concat.type.shape).first(concat.As<op::Concat>()->axis));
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
  } else if (OrderedAxis(node) >= 0) {
    if (!node.Is<op::Scan>()) axes[OrderedAxis(node)] = -1;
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

std::optional<Digits> DigitsOf(Expr expr, Expr position, Expr extent) {
  Digits digits;
  for (const auto& [weight, rest] : CollectScales(expr)) {
    if (rest.is_constant()) continue;
    const Atom* atom = rest.atom();
    // Takes the right operand off the atom, if it is of this kind.
    const auto peel = [&](Atom::Kind kind) -> std::optional<Expr> {
      if (atom == nullptr || atom->kind != kind || !IsSize(atom->b)) return std::nullopt;
      return std::exchange(atom, atom->a.atom())->b;
    };
    const std::optional<Expr> size = peel(Atom::kMod);
    const Expr stride = peel(Atom::kDiv).value_or(1);
    if (atom == nullptr || atom != position.atom() || extent % stride != 0) return std::nullopt;
    digits.push_back({stride, size.value_or(extent / stride), weight});
  }
  SortByDivisibility(digits, &Digit::stride);
  Expr end = 1;
  for (const Digit& digit : digits) {
    if (digit.stride % end != 0) return std::nullopt;
    end = digit.stride * digit.size;
  }
  if (extent % end != 0) return std::nullopt;
  return digits;
}

std::optional<RowSplit> RowSplit::Create(Expr row, Expr elements, Expr rows) {
  std::optional<Digits> digits = DigitsOf(row, Position(elements), elements);
  const auto is_offset = [](const Addend& addend) { return IsSize(addend.atom); };
  if (!digits || row.constant_part() != 0 || std::ranges::any_of(row.addends(), is_offset))
    return std::nullopt;
  Digits by_weight = *digits;
  SortByDivisibility(by_weight, &Digit::weight);
  Expr count = 1;
  for (const Digit& digit : by_weight) {
    if (digit.weight != count) return std::nullopt;
    count = count * digit.size;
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
  Expr end = 1;
  for (const Digit& digit : digits_) {
    const Expr gap = digit.stride / end;
    position = position + inner % gap * end + row / digit.weight % digit.size * digit.stride;
    inner = inner / gap;
    end = digit.stride * digit.size;
  }
  return position + inner * end;
}

}  // namespace cinn_like
