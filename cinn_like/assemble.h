// Gives each tensor its memory, and writes the launches down as a Program.
#pragma once

#include <vector>

#include "cinn_like/kernel_set.h"

namespace cinn_like {

// Everything but the report. `gathers` are in the order of their fault numbers.
Program Assemble(const Graph& graph, const std::vector<BuiltLaunch>& launches,
                 const std::vector<NodeId>& gathers, const Target& target);

// A program of one launch, whose inputs and outputs are the tensors that it reads and writes.
Program AssembleAlone(const Graph& graph, const BuiltLaunch& launch,
                      const std::vector<NodeId>& gathers, const Target& target);

}  // namespace cinn_like
