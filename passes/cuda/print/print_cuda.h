// Prints the kernel IR as CUDA C++. It makes no decisions: all of those are in the IR.
#pragma once

#include <string>

#include "passes/kernel/kernel_ir.h"

namespace cinn_like::cuda {

// The kernel's own text, which needs DevicePrelude before it and nothing else.
std::string PrintCuda(const kir::Kernel& kernel);

// The text of device.cuh.
absl::string_view DevicePrelude();

// tensor_cores.cuh, and a `warpgroup_mma` for each shape that the kernel uses: inline assembly has
// to list its registers, so no template can take their number. Empty for other kernels.
std::string TensorCorePrimitives(const kir::Kernel& kernel);

}  // namespace cinn_like::cuda
