#include <algorithm>

#include "passes/graph/rules.h"

namespace cinn_like {
namespace {

// Smaller constants cost nothing to read, and folding would only bring them back.
constexpr int64_t kLeastPositions = 16;
constexpr int64_t kLeastMaskElements = 8192;

}  // namespace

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
