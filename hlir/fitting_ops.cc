#include "hlir/fitting_ops.h"

#include <algorithm>

#include "hlir/extent_limits.h"
#include "hlir/ops.h"
#include "hlir/size_requirements.h"

namespace cinn_like {
namespace {

// Element i of the result's `axis` is element i % n of x's n, which serves an n of 1 and an n of
// `extent` alike. The copies are laid out as the outermost axis, so that no other index sees them.
Value Stretched(Value x, int axis, Expr extent) {
  Builder& b = x.builder();
  const Shape from = x.shape();
  const Expr copies = extent / from[axis];
  op::View repeat{.axes = {{copies}, {from[axis], axis, 1}}, .starts = Shape(from.size())};
  op::Reshape join{{copies * from[axis]}};
  op::View restore{.starts = Shape(from.size())};
  for (int i = 0; i < x.rank(); ++i) {
    restore.axes.push_back(i == axis ? op::View::Axis{extent, 0, 1}
                                     : op::View::Axis{from[i], i < axis ? i + 1 : i, 1});
    if (i == axis) continue;
    repeat.axes.push_back({from[i], i, 1});
    join.shape.push_back(from[i]);
  }
  return b.Add(restore, {b.Add(join, {b.Add(repeat, {x})})});
}

}  // namespace

Value Fitted(Value x, const Shape& shape) {
  const Shape from = x.shape();
  if (from == shape || from.size() != shape.size()) return x;
  op::View view{.starts = Shape(from.size())};
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!RequireEqual(x.builder(), from[axis], shape[axis])) return x;
    view.axes.push_back({shape[axis], axis, 1});
  }
  return x.builder().Add(view, {x});
}

Value Fitted(Value x, int axis, Expr extent) {
  Shape shape = x.shape();
  if (axis >= 0 && axis < x.rank()) shape[axis] = extent;
  return Fitted(x, shape);
}

Value FittedForReshape(Value x, const Shape& shape) {
  Builder& b = x.builder();
  if (b.requirements() == nullptr || shape.size() > kMaxRank || !CheckExtents(shape).ok()) return x;
  const Expr has = x.type().elements();
  const Expr needs = Product(shape);
  if (has == needs || !b.requirements()->RequireSameElements(x.shape(), shape)) return x;
  return b.Add(op::View{{{needs, 0, 1}}, {0}}, {b.Add(op::Reshape{{has}}, {x})});
}

Value FittedForBroadcast(Value x, const Shape& shape) {
  const Shape from = x.shape();
  if (from.size() > shape.size()) return x;
  for (int axis = 0; axis < from.size(); ++axis) {
    SizeRequirements* requirements = x.builder().requirements();
    const Expr to = shape[shape.size() - from.size() + axis];
    if (from[axis] == to || from[axis] == 1) continue;
    if (requirements == nullptr || !requirements->RequireBroadcast(from[axis], to)) break;
    x = requirements->MayStretch(from[axis], to) ? Stretched(x, axis, to) : Fitted(x, axis, to);
  }
  return x;
}

absl::StatusOr<Shape> BroadcastShapes(Builder& builder, Shape a, Shape b) {
  if (builder.requirements() == nullptr) return BroadcastShapes(a, b);
  for (auto x = a.rbegin(), y = b.rbegin(); x != a.rend() && y != b.rend(); ++x, ++y) {
    if (*x == 1 || *y == 1) continue;
    if (const std::optional<Expr> joint = builder.requirements()->Broadcast(*x, *y))
      *x = *y = *joint;
  }
  return BroadcastShapes(a, b);
}

bool RequireEqual(Builder& builder, Expr a, Expr b) {
  return a == b ||
         (builder.requirements() != nullptr && builder.requirements()->RequireEqual(a, b));
}

}  // namespace cinn_like
