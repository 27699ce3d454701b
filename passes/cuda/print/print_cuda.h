// Prints the kernel IR as CUDA C++. It makes no decisions: all of those are in the IR.
#pragma once

#include <string>

#include "passes/kernel/kernel_ir.h"

namespace cinn_like {

// The kernel's own text, which needs DevicePrelude before it and nothing else.
std::string PrintCuda(const kir::Kernel& kernel);

// The text of device.cuh.
absl::string_view DevicePrelude();

}  // namespace cinn_like
