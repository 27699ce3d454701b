// The device functions that only matmul kernels need.
#pragma once

#include <string>

#include "passes/kernel/kernel_ir.h"

namespace cinn_like {

// tensor_cores.cuh, and a `warpgroup_mma` for each shape that the kernel uses: inline assembly has
// to list its registers, so no template can take their number. Empty for other kernels.
std::string TensorCorePrimitives(const kir::Kernel& kernel);

}  // namespace cinn_like
