// From a planned launch to a finished kernel.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "passes/kernel/kernel_ir.h"
#include "passes/schedule.h"

namespace cinn_like {

struct LowerOptions {
  // From RoundedNodes.
  const std::vector<bool>& rounded;
  // Each gather reports an index out of range by its place in this list, counting from 1.
  const std::vector<NodeId>& gathers;
  // The kernel may start while the launch before it still runs, and waits for that itself.
  bool overlaps_previous = false;
  // The tensors that may share their memory with another of the launch's.
  std::vector<NodeId> in_place;
  // The kernel may have conditions of its own, beside those of its groups.
  bool may_guard = true;
  // If set, it sees the kernel as it is first emitted, and after each pass.
  std::function<void(absl::string_view pass, const kir::Kernel&)> after_pass;
};

// In elements.
struct LibraryMatrix {
  // Among the launch's tensors.
  int tensor = 0;
  Expr offset;
  Expr stride;
  Expr batch_stride;
  // Its columns are contiguous, and not its rows.
  bool transposed = false;
};

// d = activation(a b + bias + residual).
struct LibraryCall {
  DotShape shape;
  DType dtype = kF32;
  LibraryMatrix a, b, d;
  std::optional<LibraryMatrix> residual;
  // One row, for all of the batch.
  std::optional<LibraryMatrix> bias;
  bool gelu_tanh = false;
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
// Those of one group, after the `tensors` of the groups before it.
std::vector<NodeId> TensorsOf(const Group& group, std::vector<NodeId> tensors = {});

// Replaces each size that the host works out for the launch.
void RewriteHostSizes(LoweredLaunch& launch, absl::FunctionRef<Expr(Expr)> rewrite);

}  // namespace cinn_like
