// The tensor memory accelerator, which copies a box of a strided array to or from shared memory.
#pragma once

#include "absl/status/status.h"
#include "runtime/driver.h"
#include "runtime/sim/decoding/kernel.h"

namespace cinn_like::sim {

// Refuses what cuTensorMapEncodeTiled does, for an argument that has a map.
absl::Status CheckTensorMap(const KernelArgument& argument);

// The inputs are two words each for the box in shared memory and for the map. A copy then has two
// for the mbarrier and one for the receivers. The coordinates follow, from the innermost.
void RunTensorCopy(const Op& op, Warp& warp, LaneMask lanes);
void RunTensorStore(const Op& op, Warp& warp, LaneMask lanes);

}  // namespace cinn_like::sim
