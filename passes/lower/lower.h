// From a planned launch to a finished kernel.
#pragma once

#include <optional>
#include <vector>

#include "passes/fusion/plan.h"
#include "passes/lower/kernel_ir.h"
#include "passes/schedule/library_call.h"

namespace cinn_like {

struct LowerOptions {
  // From RoundedNodes.
  const std::vector<bool>& rounded;
  // Each gather reports an index out of range by its place in this list, counting from 1.
  const std::vector<NodeId>& gathers;
  // The kernel may start while the launch before it still runs, and waits for that itself.
  bool overlaps_previous = false;
};

struct LoweredLaunch {
  kir::Kernel kernel;
  // The tensor for each of the kernel's buffers that is a parameter.
  std::vector<NodeId> tensors;
  // To be preferred to the kernel, where the library is there.
  std::optional<LibraryCall> library;
};

// The kernel depends on no name or number from the graph, other than those of its faults, so equal
// groups give equal kernels.
LoweredLaunch Lower(const Graph& graph, const PlannedLaunch& launch, const LowerOptions& options);

}  // namespace cinn_like
