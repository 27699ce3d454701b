// From a planned launch to a finished kernel.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "passes/cuda/dots/library_call.h"
#include "passes/fusion/plan.h"
#include "passes/kernel/kernel_ir.h"

namespace cinn_like {

struct LowerOptions {
  // From RoundedNodes.
  const std::vector<bool>& rounded;
  // Each gather reports an index out of range by its place in this list, counting from 1.
  const std::vector<NodeId>& gathers;
  // From UsableSms.
  Expr sms;
  // The kernel may start while the launch before it still runs, and waits for that itself.
  bool overlaps_previous = false;
  // The tensors that may share their memory with another of the launch's.
  std::vector<NodeId> in_place;
  // The kernel may have conditions of its own, beside those of its groups.
  bool may_guard = true;
  // If set, the kernel is for this, and not for a GPU.
  std::optional<Cpu> cpu;
  // If set, it sees the kernel as it is first emitted, and after each pass.
  std::function<void(absl::string_view pass, const kir::Kernel&)> after_pass;
};

struct LoweredLaunch {
  kir::Kernel kernel;
  // The tensor for each of the kernel's buffers that is a parameter.
  std::vector<NodeId> tensors;
  // To be preferred to the kernel, where the library is there.
  std::optional<LibraryCall> library;
};

// The tensors that the launch's kernel takes first, in order, whatever its schedules.
std::vector<NodeId> TensorsOf(const PlannedLaunch& launch);

// Replaces each size that the host works out for the launch.
void RewriteHostSizes(LoweredLaunch& launch, absl::FunctionRef<Expr(Expr)> rewrite);

// The kernel depends on no name or number from the graph, other than those of its faults, so equal
// groups give equal kernels.
LoweredLaunch Lower(const Graph& graph, const PlannedLaunch& launch, const LowerOptions& options);

}  // namespace cinn_like
