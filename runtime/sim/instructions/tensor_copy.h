// The tensor memory accelerator, which copies a box of a strided array to shared memory.
#pragma once

#include "absl/status/status.h"
#include "runtime/driver.h"
#include "runtime/sim/decoding/kernel.h"

namespace cinn_like::sim {

// Refuses what cuTensorMapEncodeTiled does, for an argument that has a map.
absl::Status CheckTensorMap(const KernelArgument& argument);

// The inputs are two words each for the destination, the mbarrier and the map, and then the
// coordinates from the innermost.
void RunTensorCopy(const Op& op, Warp& warp, LaneMask lanes);

}  // namespace cinn_like::sim
