// Which values are worth computing once and reading back from scratch.
#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "passes/group/group.h"

namespace cinn_like::cpu {

// For each term, whether the stages of a pass along one inner axis read it, looking behind no term
// at which the search `stops`.
std::vector<bool> NeededAlong(const Group& group, int pass, Expr length,
                              absl::FunctionRef<bool(TermId)> stops);

// The terms along an inner axis that a later pass reads back, rather than computing them again.
std::vector<TermId> KeptBetweenPasses(const Group& group);

// The costly terms along an inner axis that are the same in all rows, as the normed vector of a
// matrix-vector product is. A task can compute them once, into scratch.
std::vector<TermId> SharedByRows(const Group& group);

// The terms that are computed once for a row, and that this pass reads along its inner axes.
std::vector<TermId> KeptForRows(const Group& group, int pass);

}  // namespace cinn_like::cpu
