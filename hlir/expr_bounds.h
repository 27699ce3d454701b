// How large and how intricate the arithmetic of an index is. Each view nests the index that it is
// given in more divisions, so whatever follows a chain of views asks here when to stop.
#pragma once

#include "absl/types/span.h"
#include "hlir/expr.h"

namespace cinn_like {

// The greatest magnitude in the atom's range.
double LargestValue(const Atom* atom);
// The same for any partial sum of `expr`, in whatever order its addends are taken.
double LargestPartialSum(Expr expr);

// Quotients and remainders of sizes do not count, since the host computes those.
struct IndexBudget {
  // Distinct quotients and remainders.
  int divisions;
  // How deeply they nest.
  int depth;
};

// For one position in a kernel. Past this, the divisions cost more than a copy through memory.
inline constexpr IndexBudget kKernelIndexBudget{64, 12};
// For the views between two computed nodes. It leaves their reader room for an index of its own.
inline constexpr IndexBudget kViewIndexBudget{40, 8};

// Whether `index` has overflowed, passes the budget, or has a part of fixed size that comes too
// near to 2^63 for a schedule to add tiles and lanes to it.
bool IsTooIntricate(Expr index, IndexBudget budget);
// The same for the coordinates of one element, which share the budget.
bool IsTooIntricate(absl::Span<const Expr> coordinates, IndexBudget budget);

}  // namespace cinn_like
