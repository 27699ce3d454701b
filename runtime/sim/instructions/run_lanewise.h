// The handlers of ops that only compute, and the rules by which undefined bytes spread through
// them.
#pragma once

#include "runtime/sim/decoding/kernel.h"

namespace cinn_like::sim {

// Applies `op.function`.
void RunLanewise(const Op& op, Warp& warp, LaneMask lanes);
// Copies one word.
void RunCopy(const Op& op, Warp& warp, LaneMask lanes);

}  // namespace cinn_like::sim
