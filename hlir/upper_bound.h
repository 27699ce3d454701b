#pragma once

#include "hlir/expr.h"

namespace cinn_like {

// A bound in terms of extents, which numeric ranges lose: i*n + j is at most m*n - 1.
Expr UpperBound(Expr expr);

}  // namespace cinn_like
