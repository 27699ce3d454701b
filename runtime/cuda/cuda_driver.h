// The Driver for a real GPU. libcuda is opened at run time, so a build works without it.
#pragma once

#include <memory>
#include <string>

#include "hlir/status.h"
#include "runtime/driver.h"

namespace cinn_like {

struct CudaOptions {
  // A name for the loader to find, or a path.
  std::string library = "libcuda.so.1";
  // Among the cards that CUDA_VISIBLE_DEVICES leaves.
  int device = 0;
  // A sequence of launches that is given again is replayed as a CUDA graph.
  bool graphs = true;
  // On sm_90 and later, a kernel that has `griddepcontrol.wait` may start before the last one ends.
  bool dependent_launch = true;
  // Library calls go to cuBLASLt, where there is one.
  bool libraries = true;
  // A name or a path. Empty for the copy that the process has loaded, or else one that is
  // installed.
  std::string blas_library;
  // A run fails if CUDA refuses a graph, or cuBLASLt is missing or refuses a call. Otherwise plain
  // launches and generated kernels stand in, which hides the fault from a test or a benchmark.
  bool strict = false;

  // The defaults, as changed by the variables in docs/runtime.md.
  static CudaOptions FromEnvironment();
};

// Fails with kUnavailable if the machine has no driver or no card, and with kFailedPrecondition if
// either is too old or the driver does not start. The driver's target has the card's exact
// architecture, which may be one that TargetNamed does not know. One thread uses a driver at a
// time, but it may be any thread.
absl::StatusOr<std::unique_ptr<GpuDriver>> OpenCudaDriver(
    const CudaOptions& options = CudaOptions::FromEnvironment());

// Whether that failed in one of those ways, which waiting will not mend.
inline bool MeansNoUsableGpu(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsFailedPrecondition(status);
}

}  // namespace cinn_like
