// Prints the kernel IR as C++ for a CPU. It makes no decisions: all of those are in the IR.
#pragma once

#include <optional>
#include <string>

#include "passes/kernel/kernel_ir.h"
#include "passes/kernel/kernel_pattern.h"

namespace cinn_like::cpu {

// The kernel's own text, which needs CpuPrelude before it and nothing else.
std::string PrintCpp(const kir::Kernel& kernel);
// See Backend::PrintPattern and Backend::ReadConstants.
std::optional<KernelPattern> PrintCppPattern(const kir::Kernel& kernel);
std::string ReadCppConstants(absl::Span<const std::string> names);

// The text of the headers in this folder, for vectors of this many lanes.
std::string CpuPrelude(int lanes);

}  // namespace cinn_like::cpu
