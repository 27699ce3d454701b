// A list of launches, checked once and then run any number of times with changing arguments.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "hlir/target.h"
#include "runtime/cuda/api.h"
#include "runtime/driver.h"

namespace cinn_like::cuda {

struct LoadedKernel {
  std::string name;
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  // It waits for its predecessor by itself, so it may be started early.
  bool starts_early = false;
  // The dynamic shared memory that the function has opted in to so far.
  int64_t shared_bytes_allowed = 0;
};

// The context must be current for every call, and for the destructor.
class LaunchSequence {
 public:
  // Checks that each launch fits the card, and opts its kernel in to what it needs. A launch's
  // handle is an index into `kernels`.
  static absl::StatusOr<std::unique_ptr<LaunchSequence>> Create(
      const Api* api, const Target& target, CUstream stream, absl::Span<LoadedKernel> kernels,
      absl::Span<const KernelLaunch> launches);
  LaunchSequence(const LaunchSequence&) = delete;
  LaunchSequence& operator=(const LaunchSequence&) = delete;
  ~LaunchSequence();

  // Whether `launches` differ from these in nothing but the values of their arguments.
  bool Matches(absl::Span<const KernelLaunch> launches) const;
  // Takes the arguments of matching launches, for later runs. Runs under way keep theirs.
  void SetArguments(absl::Span<const KernelLaunch> launches);

  // Makes later runs replay one CUDA graph. Only the first call tries. If the graph cannot be made
  // or updated, a warning is logged and runs go on kernel by kernel.
  void CaptureOnce();
  absl::Status Run();

 private:
  struct Step;

  LaunchSequence(const Api* api, CUstream stream);

  absl::Status Admit(const Target& target, const Step& step, LoadedKernel* kernel) const;
  absl::StatusOr<int64_t> ResidentBlocks(const Target& target, const Step& step) const;
  absl::Status LaunchStep(Step& step) const;
  absl::Status CaptureSteps();
  absl::Status MakeGraph();
  void DropGraph(const absl::Status& cause);

  const Api* api_;
  CUstream stream_;
  std::vector<Step> steps_;
  bool tried_capture_ = false;
  // The executable graph is updated through the nodes of the one that it was made from.
  CUgraph graph_ = nullptr;
  CUgraphExec executable_ = nullptr;
};

}  // namespace cinn_like::cuda
