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
  // Matmuls that typically have at most kFewRows have no more, and an attention that typically has
  // one query has just that.
  bool few_rows = false;
};
inline constexpr int64_t kFewRows = 16;

// The open strides, offsets and divisors in these positions, each once.
std::vector<Expr> OpenSizesIn(const std::vector<Expr>& positions);

// Nothing if these assumptions would teach nothing.
std::optional<Group> Guarded(const Group& group, Assumptions assumptions);

// The same group, but planned as for one token or as for a prompt, if its dots' rows are open.
Group WithTypicalRows(Group group, bool few);

}  // namespace cinn_like
