// The passes over the kernel IR.
#pragma once

#include "passes/kernel/kernel_ir.h"

namespace cinn_like::kir {

// Drops values that nothing reads.
void RemoveDeadCode(Kernel& kernel);

// Picks 32-bit index arithmetic if no part of any index can overflow it. Data keep their types.
// If `may_guard`, it does so too where that holds at the typical sizes, and adds the conditions.
void ChooseIndexType(Kernel& kernel, bool may_guard = false);

// Proves that no part of a 64-bit index overflows, and sets `indices_fit`. What depends on open
// sizes goes to `index_slacks`, for the host to check.
void ProveIndices(Kernel& kernel);

// Replaces each open size by a parameter, so that the kernel holds nothing of the model's symbols
// and divides by no zero. This comes last: the indices lose what was known of their extents.
void PassSizes(Kernel& kernel);

}  // namespace cinn_like::kir
