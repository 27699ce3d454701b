// Keeps the floats of a random graph whole and small, so that no result depends on a plan.
#pragma once

#include "hlir/ops.h"

namespace cinn_like::random {

// The magnitude of inputs, and of values that were brought back down.
inline constexpr int64_t kSmall = 6;

// A value, and for a float the greatest magnitude that a finite element can have.
struct Bounded {
  Value value;
  double bound = kSmall;

  DType dtype() const { return value.dtype(); }
};

// Sums up to this are exact in the type's arithmetic, and do not overflow it.
double Limit(DType type);

// A 16-bit float that may be inexact is rounded at once, or else the result would depend on whether
// the plan stores it.
Bounded Settle(Value value, double bound);
// Floats become finite and small.
Bounded Tame(Bounded x);
// The same, but only if they may pass `bound`.
Bounded AtMost(double bound, Bounded x);
Bounded Convert(Bounded x, DType to);

// A float op whose results are not whole, such as a logarithm, as the floor of its result at a safe
// distance from every step.
Bounded Snapped(ScalarOp op, const std::vector<Bounded>& operands);

}  // namespace cinn_like::random
