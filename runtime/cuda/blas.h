// Makes a launch's library call with cuBLASLt. The context must be current for every call here, and
// for the destructors.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "hlir/status.h"
#include "runtime/cuda/api.h"
#include "runtime/cuda/blas_api.h"
#include "runtime/driver.h"

namespace cinn_like::cuda {

// An open cuBLASLt and a workspace, which calls share: they must not overlap on the device.
class Blas {
 public:
  // An empty `library` takes the copy that the process has loaded, or else searches for one.
  static absl::StatusOr<std::unique_ptr<Blas>> Open(const Api* cuda, const Gpu& target,
                                                    const std::string& library);
  Blas(const Blas&) = delete;
  Blas& operator=(const Blas&) = delete;
  ~Blas();

  int64_t workspace_bytes() const { return static_cast<int64_t>(workspace_bytes_); }
  // These say where later calls work. Its own workspace is allocated when it is first used.
  void UseWorkspace(CUdeviceptr lent) { workspace_ = lent; }
  absl::Status UseOwnWorkspace(bool may_allocate);

 private:
  friend class MatmulPlan;
  Blas(const Api* cuda, const blas::Api& api) : cuda_(cuda), api_(api) {}

  const Api* cuda_;
  const blas::Api api_;
  blas::Context* context_ = nullptr;
  CUdeviceptr own_workspace_ = 0;
  CUdeviceptr workspace_ = 0;
  uint64_t workspace_bytes_ = 0;
};

// A library call in cuBLASLt's terms. Those are column-major, in which a row-major matrix is its
// own transpose, so it computes D^T = B^T A^T: our B is its first operand.
class MatmulDescriptors {
 public:
  MatmulDescriptors(const blas::Api& api, const KernelLaunch& launch, uint64_t workspace_bytes);
  MatmulDescriptors(const MatmulDescriptors&) = delete;
  MatmulDescriptors& operator=(const MatmulDescriptors&) = delete;
  ~MatmulDescriptors();

  // Whether the library took them all.
  bool ok() const { return ok_; }
  // Whether its interface can describe such matrices at all.
  bool expressible() const { return expressible_; }

 private:
  friend class MatmulPlan;
  void Check(blas::Status status) { ok_ &= status == blas::kSuccess; }
  // Does nothing after a failure, when `descriptor` may be null.
  template <typename Set, typename Descriptor, typename Attribute, typename Value>
  void Put(Set set, Descriptor* descriptor, Attribute attribute, Value value) {
    if (ok_) Check(set(descriptor, attribute, &value, sizeof(value)));
  }
  blas::Layout* Describe(const MatmulCall& call, const MatrixArgument& matrix, int64_t rows,
                         int64_t columns);

  const blas::Api& api_;
  bool ok_ = true;
  bool expressible_ = true;
  blas::Matmul* matmul_ = nullptr;
  // In the library's order: our B, A, C and D.
  std::array<blas::Layout*, 4> layouts_ = {};
  blas::Preference* preference_ = nullptr;
};

// A call with the algorithm that the library's heuristic chose for it.
class MatmulPlan {
 public:
  // Null for a call that we never offer to the library. Fails if the library declines it. `blas`
  // must outlive the plan.
  static absl::StatusOr<std::unique_ptr<MatmulPlan>> Create(const Blas& blas,
                                                            const KernelLaunch& launch);

  // Whether a plan for one of these launches serves the other, or neither has a library call.
  static bool Interchangeable(const KernelLaunch& a, const KernelLaunch& b);

  // Whether the library's workspace has moved since the plan's making or the last call of this.
  bool FollowWorkspace() { return std::exchange(workspace_, blas_.workspace_) != blas_.workspace_; }

  // Neither allocates nor waits, so `stream` may be capturing. Fails with kUnimplemented, having
  // launched nothing, if the library refuses the call after all.
  absl::Status Run(const KernelLaunch& launch, CUstream stream);

 private:
  MatmulPlan(const Blas& blas, const KernelLaunch& launch)
      : blas_(blas),
        descriptors_(blas.api_, launch, blas.workspace_bytes_),
        workspace_(blas.workspace_) {}

  const Blas& blas_;
  MatmulDescriptors descriptors_;
  CUdeviceptr workspace_;
  blas::Algorithm algorithm_ = {};
};

}  // namespace cinn_like::cuda
