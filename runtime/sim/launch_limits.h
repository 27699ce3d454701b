// The reasons for which a GPU would refuse a launch.
#pragma once

#include "runtime/driver.h"
#include "runtime/sim/decoding/kernel.h"

namespace cinn_like::sim {

// `registers` is what each thread takes on the GPU, or 0 if that is not known.
absl::Status CheckLaunchLimits(const Gpu& target, const Kernel& kernel, int registers,
                               const KernelLaunch& launch);

}  // namespace cinn_like::sim
