// Turns what holds of a group's typical sizes into facts. Each becomes a condition for the host to
// check, and a narrower symbol in the group, from which the usual proofs and heuristics go on.
#pragma once

#include <optional>
#include <vector>

#include "passes/group/group.h"

namespace cinn_like {

struct Assumptions {
  // The sizes that keep an access from forming vectors are multiples of the vector's width.
  bool aligned = false;
  // A row that is visited several times is no longer than the next power of two, or if it is long,
  // than it typically is.
  bool bounded = false;
  // An open extent that may be broadcast from 1 is not, if typically it has the other's size.
  bool unstretched = false;
};

// The open strides, offsets and divisors in these positions, each once.
std::vector<Expr> OpenSizesIn(const std::vector<Expr>& positions);

// Nothing if these assumptions would teach nothing.
std::optional<Group> Guarded(const Group& group, Assumptions assumptions);

}  // namespace cinn_like
