// One launch in the form that CUDA takes: checked against the card, with its tensor maps encoded
// and its library call planned. The context must be current for every call, and for the destructor.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "hlir/target.h"
#include "runtime/cuda/api.h"
#include "runtime/cuda/blas.h"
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

class PreparedLaunch {
 public:
  // Opts the kernel in to what the launch needs. `blas` may be null.
  static absl::StatusOr<std::unique_ptr<PreparedLaunch>> Create(const Api* api, const Gpu& target,
                                                                const Blas* blas,
                                                                LoadedKernel& kernel,
                                                                const KernelLaunch& launch);
  PreparedLaunch(const PreparedLaunch&) = delete;
  PreparedLaunch& operator=(const PreparedLaunch&) = delete;

  bool uses_library() const { return plan_ != nullptr; }
  // Why the kernel stands in for a call that the library declined, if it does.
  const absl::Status& library_refusal() const { return library_refusal_; }
  // Whether it may overlap a neighbour that may too.
  bool may_overlap() const { return may_overlap_; }
  void StartEarly();

  // Whether `launch` differs from this in nothing but the values of its arguments.
  bool Matches(const KernelLaunch& launch) const;
  // Takes the arguments of a matching launch, and returns whether they differ. After a failure this
  // must not be used again.
  absl::StatusOr<bool> SetArguments(const KernelLaunch& launch);

  absl::Status Run(CUstream stream);
  // Gives its arguments to the kernel's node in a graph.
  absl::Status Update(CUgraphExec graph, CUgraphNode node);

 private:
  PreparedLaunch(const Api* api, const LoadedKernel& kernel, const KernelLaunch& launch);

  CUlaunchAttributeValue& AddAttribute(CUlaunchAttributeID id);
  CUlaunchConfig Config(CUstream stream);
  absl::Status Admit(const Gpu& target, LoadedKernel& kernel);
  absl::StatusOr<int64_t> ResidentBlocks(const Gpu& target);
  absl::Status EncodeMaps();

  const Api* api_;
  KernelLaunch launch_;
  CUfunction function_;
  // Such as "launching kernel 'softmax'".
  std::string action_;
  bool may_overlap_ = false;
  absl::InlinedVector<CUlaunchAttribute, 3> attributes_;
  // One for each argument that is a map.
  std::vector<CUtensorMap> maps_;
  // Into `launch_` and `maps_`.
  std::vector<void*> parameters_;
  std::unique_ptr<MatmulPlan> plan_;
  absl::Status library_refusal_;
};

}  // namespace cinn_like::cuda
