#pragma once

#include "passes/group/group.h"

namespace cinn_like {

// A concat wraps its coordinate, as x % extent, to keep it in range where the guard fails. Where it
// holds, x itself will do, and saves a division for each access.
Expr Unwrapped(const Group& group, const Term& load);

}  // namespace cinn_like
