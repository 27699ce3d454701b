#include <algorithm>
#include <optional>
#include <utility>

#include "passes/graph/positions.h"
#include "passes/graph/row_values.h"
#include "passes/graph/rules.h"

namespace cinn_like {
namespace {

// Smaller constants cost nothing to read, and folding would only bring them back.
constexpr int64_t kLeastPositions = 16;
constexpr int64_t kLeastMaskElements = 8192;

// `formula`, in the symbols of `index`, as a view along the axis `source`, if it steps evenly.
std::optional<op::View> AsView(Expr formula, const Shape& index, const Shape& shape, int source) {
  op::View view;
  for (size_t axis = 0; axis < index.size(); ++axis) {
    int64_t step = 0;
    for (const Addend& addend : formula.addends()) {
      if (addend.atom == index[axis].atom()) step = addend.coefficient;
    }
    formula = formula - index[axis] * step;
    if (!index[axis].is_constant() && formula.DependsOn(index[axis])) return std::nullopt;
    view.axes.push_back({shape[axis], step == 0 ? op::View::kRepeat : source, step});
  }
  view.starts = {formula};
  return view;
}

}  // namespace

NodeId SolvePositions(const Node& node, Rewriter& r) {
  if (node.operands.empty() || IsView(node) ||
      (node.type.dtype != kI64 && node.type.dtype != kBool))
    return kKeep;
  const Shape index = AnyIndex(node.type.shape);
  const std::optional<Expr> formula = ElementAt(node, index, r);
  if (!formula || !(formula->is_constant() || CannotWrap(*formula))) return kKeep;
  if (formula->is_constant())
    return r.Splat(Scalar::FromInt(node.type.dtype, formula->value()), node.type.shape);
  std::optional<op::View> view = AsView(*formula, index, node.type.shape, 0);
  if (!view || std::ranges::count(view->axes, 0, &op::View::Axis::source) != 1) return kKeep;
  const op::View::Axis counted = *std::ranges::find(view->axes, 0, &op::View::Axis::source);
  const op::Iota iota{counted.extent, std::exchange(view->starts[0], 0)};
  return counted.step == 1 ? r.Add(*std::move(view), {r.Add(iota, {})}) : kKeep;
}

NodeId GatherToView(const Node& node, Rewriter& r) {
  const auto* gather = node.As<op::Gather>();
  if (gather == nullptr) return kKeep;
  const Type& data = r[node.operands[0]].type;
  const Shape index = AnyIndex(node.type.shape);
  const std::optional<Expr> chosen = GatheredIndex(node, index, r);
  if (!chosen) return kKeep;
  if (data.rank() == 1 && data.elements() == node.type.elements() &&
      OperandIndex({op::Reshape{}, {}, node.type}, data.shape, index)[0] == *chosen)
    return r.Reshape(node.operands[0], node.type.shape);
  const int indexed = gather->indexed();
  std::optional<op::View> view = AsView(*chosen, index, node.type.shape, indexed);
  if (!view) return kKeep;
  view->starts.resize(data.rank());
  std::swap(view->starts[0], view->starts[indexed]);
  for (int source = 0; source < data.rank(); ++source) {
    if (source == indexed) continue;
    op::View::Axis& axis = view->axes[gather->follows[source]];
    // A diagonal is no view.
    if (axis.step != 0) return kKeep;
    axis = {axis.extent, source, 1};
  }
  return r.Add(*std::move(view), {node.operands[0]});
}

NodeId CountingConstantToIota(const Node& node, Rewriter& r) {
  const auto* constant = node.As<op::Constant>();
  if (constant == nullptr || node.type.dtype != kI64) return kKeep;
  const Tensor& value = constant->value;
  // The folding of constants does not see through a reshape of several axes.
  if (value.size() < kLeastPositions || std::ranges::count(value.shape(), value.size()) == 0)
    return kKeep;
  const Expr start = value.Get(0).ToInt();
  for (int64_t i = 1; i < value.size(); ++i) {
    if (start + i != value.Get(i).ToInt()) return kKeep;
  }
  return r.Add(op::Reshape{node.type.shape}, {r.Add(op::Iota{value.size(), start}, {})});
}

NodeId TriangularConstantToComparison(const Node& node, Rewriter& r) {
  const auto* constant = node.As<op::Constant>();
  if (constant == nullptr || node.type.rank() < 2) return kKeep;
  const Tensor& value = constant->value;
  const int64_t rows = value.shape().end()[-2];
  const int64_t columns = value.shape().back();
  if (rows * columns != value.size() || value.size() < kLeastMaskElements ||
      std::min(rows, columns) < kLeastPositions)
    return kKeep;

  // The lower left corner is on one side of the diagonal, and the upper right on the other.
  const Scalar lower = value.Get((rows - 1) * columns);
  const Scalar upper = value.Get(columns - 1);
  int64_t diagonal = 1 - rows;
  const auto on = [&](int64_t offset) {
    return value.Get(offset < 0 ? -offset * columns : offset);
  };
  while (diagonal + 1 < columns && on(diagonal + 1) == lower) ++diagonal;
  for (int64_t i = 0; i < value.size(); ++i) {
    if (value.Get(i) != (i % columns <= i / columns + diagonal ? lower : upper)) return kKeep;
  }
  const Shape shape = {rows, columns};
  const NodeId row =
      r.Add(op::View{{{rows, 0, 1}, {columns}}, {0}}, {r.Add(op::Iota{rows, diagonal}, {})});
  const NodeId column =
      r.Add(op::View{{{rows}, {columns, 0, 1}}, {0}}, {r.Add(op::Iota{columns, 0}, {})});
  const NodeId below = r.Map(ScalarOp::kLessEqual, {column, row});
  if (node.type.dtype == kBool)
    return r.Add(op::Reshape{node.type.shape},
                 {lower.bits() != 0 ? below : r.Map(ScalarOp::kNot, {below})});
  return r.Add(op::Reshape{node.type.shape},
               {r.Map(ScalarOp::kSelect, {below, r.Splat(lower, shape), r.Splat(upper, shape)})});
}

}  // namespace cinn_like
