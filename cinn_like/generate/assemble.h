// Gives each tensor its memory, and writes the launches down as a Program.
#pragma once

#include <vector>

#include "cinn_like/generate/kernel_set.h"
#include "cinn_like/generate/size_limits.h"

namespace cinn_like {

// Of the report, it sets only the arena's figures. Fails if no size is within the limits.
absl::StatusOr<Program> Assemble(const Graph& graph, const std::vector<BuiltStep>& steps,
                                 const KernelSet& kernels, const std::vector<SizeLimit>& limits,
                                 const Target& target);

// A program of one launch at the typical sizes, whose inputs and outputs are the tensors that it
// reads and writes.
Program AssembleAlone(const Graph& graph, const BuiltLaunch& launch, const KernelSet& kernels,
                      const Target& target);

}  // namespace cinn_like
