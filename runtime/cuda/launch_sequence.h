// A list of launches, checked once and then run any number of times with changing arguments.
#pragma once

#include <memory>
#include <vector>

#include "absl/types/span.h"
#include "hlir/target.h"
#include "runtime/cuda/api.h"
#include "runtime/cuda/prepared_launch.h"
#include "runtime/driver.h"

namespace cinn_like::cuda {

// The context must be current for every call, and for the destructor.
class LaunchSequence {
 public:
  // A launch's handle is an index into `kernels`. `blas` may be null.
  static absl::StatusOr<std::unique_ptr<LaunchSequence>> Create(
      const Api* api, const Gpu& target, const Blas* blas, absl::Span<LoadedKernel> kernels,
      absl::Span<const KernelLaunch> launches);
  LaunchSequence(const LaunchSequence&) = delete;
  LaunchSequence& operator=(const LaunchSequence&) = delete;
  ~LaunchSequence();

  // Makes every run fail, after launching its work, once a graph or a library call has been
  // refused.
  void ForbidFallbacks() { strict_ = true; }

  // Whether `launches` differ from these in nothing but the values of their arguments.
  bool Matches(absl::Span<const KernelLaunch> launches) const;
  // Takes the arguments of matching launches, for later runs. Runs under way keep theirs. After a
  // failure the sequence must not be used again. If most launches have new arguments, runs go
  // launch by launch until the arguments settle.
  absl::Status SetArguments(absl::Span<const KernelLaunch> launches);

  // Makes later runs replay CUDA graphs, captured on `stream`, unless they do already. If a graph
  // cannot be made or updated, a warning is logged and runs go on launch by launch for good.
  void Capture(CUstream stream);
  absl::Status Run(CUstream stream);
  // For a stream that is itself being captured, where no graph can be launched.
  absl::Status RunWithoutGraphs(CUstream stream);

 private:
  struct Step {
    std::unique_ptr<PreparedLaunch> launch;
    // A library's nodes cannot be given new pointers, so a call whose pointers have changed once
    // stays between graphs.
    bool stays_outside = false;
    // By the last SetArguments.
    bool changed = false;
    // Null outside a graph. A library call has no node either way.
    CUgraphExec graph = nullptr;
    CUgraphNode node = nullptr;
  };
  // The steps in [begin, end). An executable graph is updated through the nodes of its source.
  struct Graph {
    size_t begin;
    size_t end;
    CUgraph source = nullptr;
    CUgraphExec executable = nullptr;
  };

  explicit LaunchSequence(const Api* api) : api_(api) {}

  absl::Status RunSteps(size_t begin, size_t end, CUstream stream);
  absl::Status CaptureSteps(const Graph& graph, CUstream stream);
  absl::Status MakeGraph(Graph& graph, CUstream stream);
  void DropGraphs();
  void GiveUpGraphs(const absl::Status& cause);
  absl::Status ForbiddenFallback() const;

  const Api* api_;
  std::vector<Step> steps_;
  std::vector<Graph> graphs_;
  bool wants_capture_ = true;
  bool strict_ = false;
  absl::Status graph_refusal_;
  // The calls of Capture still to be ignored, and how many that is after most arguments change.
  int64_t delay_ = 0;
  int64_t patience_ = 1;
};

}  // namespace cinn_like::cuda
