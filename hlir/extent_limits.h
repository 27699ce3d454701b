// Limits on a graph's open extents. Each op could otherwise double the length of an expression.
#pragma once

#include "absl/types/span.h"
#include "hlir/expr.h"
#include "hlir/status.h"

namespace cinn_like {

// How many it takes to write `extent` out, as far as the limit below.
int CountOperations(Expr extent);

// Fails if `extent` has overflowed, or would be too long or too deep to write out.
absl::Status CheckExtent(Expr extent);

// Also fails if their product would have too many terms.
absl::Status CheckExtents(absl::Span<const Expr> extents);

}  // namespace cinn_like
