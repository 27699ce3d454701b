// Arithmetic on sizes, in forms that let the algebra see what exporters rely on: that n + (-n)%7 is
// a multiple of 7, and that n + n%2 is twice (n + 1)/2.
#pragma once

#include "hlir/expr.h"

namespace cinn_like {

class SizeRequirements;

// a / b, where a quotient of -n is written as one of n.
Expr SizeQuotient(Expr a, Expr b);
// a % b, written through the quotient if b is constant, so that it cancels against a.
Expr SizeRemainder(Expr a, Expr b);
// The same size, with 2*n - 2*(n/2) written as 2*((n + 1)/2).
Expr WithHalvesJoined(Expr size);

// The floor of size * scale once that product is rounded to float32, where 10 * 0.7 is 7. `size` is
// not negative, and `scale` is positive and at most 2^40. A power of two scales without rounding.
//
// The formula for an open size holds only up to some bound, which is added to `requirements`.
// Without those, it holds while the size and the product are below 2^23, and may be much longer.
Expr ScaledSize(Expr size, float scale, SizeRequirements* requirements = nullptr);

}  // namespace cinn_like
