// Views that fit a value to open extents which are not provably its own. Each gives back its
// operand as it is if the builder has no SizeRequirements or if no size could fit, so that the op
// which needs the fit goes on to report the shapes.
#pragma once

#include "hlir/builder.h"

namespace cinn_like {

// Requires that x has this shape, or this extent on `axis`.
Value Fitted(Value x, const Shape& shape);
Value Fitted(Value x, int axis, Expr extent);
// Requires that x has the elements of `shape`, and gives a value that can be reshaped to it.
Value FittedForReshape(Value x, const Shape& shape);
// Requires that each open extent of x is 1 or that of `shape`, with the last axes aligned, and
// gives it the latter.
Value FittedForBroadcast(Value x, const Shape& shape);

// The shape that both broadcast to, with what that requires of their open extents.
absl::StatusOr<Shape> BroadcastShapes(Builder& builder, Shape a, Shape b);
// Whether the two are equal, or are now required to be.
bool RequireEqual(Builder& builder, Expr a, Expr b);

}  // namespace cinn_like
