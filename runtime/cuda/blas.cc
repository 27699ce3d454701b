#include "runtime/cuda/blas.h"

#include <dlfcn.h>

#include <algorithm>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "runtime/jit/toolkit.h"

namespace cinn_like::cuda {
namespace {

constexpr std::array kLibraryNames = {"libcublasLt.so.13", "libcublasLt.so.12"};
// What NVIDIA recommends before sm_90, and from it on.
constexpr uint64_t kSmallWorkspace = uint64_t{4} << 20;
constexpr uint64_t kLargeWorkspace = uint64_t{32} << 20;
// Every buffer has this much. Promising no more keeps the algorithm, and with it the result's last
// bit, independent of where the buffers lie.
constexpr uint64_t kFullAlignment = 16;

std::vector<std::string> Candidates() {
  std::vector<std::string> candidates;
  for (const char* name : kLibraryNames) {
    if (dlopen(name, RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD) != nullptr) candidates.emplace_back(name);
  }
  for (const std::filesystem::path& folder : ToolkitFolders()) {
    for (const char* name : kLibraryNames) candidates.push_back(folder / name);
  }
  candidates.insert(candidates.end(), kLibraryNames.begin(), kLibraryNames.end());
  return candidates;
}

blas::DataType TypeOf(DType type) {
  switch (type) {
    case kF16:
      return blas::kHalf;
    case kBF16:
      return blas::kBFloat;
    case kF64:
      return blas::kDouble;
    default:
      return blas::kFloat;
  }
}

uint32_t EpilogueOf(const MatmulCall& call) {
  uint32_t epilogue = call.bias ? blas::kBias : 0U;
  if (call.activation == MatmulCall::kRelu) epilogue |= blas::kRelu;
  if (call.activation == MatmulCall::kGeluTanh) epilogue |= blas::kGelu;
  return epilogue != 0 ? epilogue : blas::kNoEpilogue;
}

void* Pointer(uint64_t address) { return reinterpret_cast<void*>(address); }

const MatmulCall& CallOf(const KernelLaunch& launch) { return *launch.library; }

uint64_t AddressOf(const KernelLaunch& launch, const MatrixArgument& matrix) {
  return launch.arguments[matrix.argument].bits + matrix.offset * SizeOf(CallOf(launch).dtype);
}

// Of every matrix in the batch, for our B, A, C and D, and the bias.
std::array<uint32_t, 5> Alignments(const KernelLaunch& launch) {
  const MatmulCall& call = CallOf(launch);
  const auto of = [&](const MatrixArgument& matrix) {
    const uint64_t stride = call.batch > 1 ? matrix.batch_stride * SizeOf(call.dtype) : 0;
    const uint64_t bits = AddressOf(launch, matrix) | stride | kFullAlignment;
    return static_cast<uint32_t>(bits & -bits);
  };
  return {of(call.b), of(call.a), of(call.c.value_or(call.d)), of(call.d),
          of(call.bias.value_or(call.d))};
}

}  // namespace

absl::StatusOr<std::unique_ptr<Blas>> Blas::Open(const Api* cuda, const Gpu& target,
                                                 const std::string& library) {
  absl::Status failure = absl::UnavailableError("cuBLASLt is not installed");
  for (const std::string& candidate : library.empty() ? Candidates() : std::vector{library}) {
    const absl::StatusOr<blas::Api> api = blas::Api::Open(candidate);
    if (!api.ok()) {
      if (!library.empty()) failure = api.status();
      continue;
    }
    // This fails if the library is newer than the driver, and then an older one may serve.
    blas::Context* context = nullptr;
    if (const blas::Status status = api->cublasLtCreate(&context); status != blas::kSuccess) {
      failure =
          absl::FailedPreconditionError(absl::StrCat(candidate, " did not start: status ", status));
      continue;
    }
    std::unique_ptr<Blas> blas(new Blas(cuda, *api));
    blas->context_ = context;
    blas->workspace_bytes_ = target.arch >= 90 ? kLargeWorkspace : kSmallWorkspace;
    return blas;
  }
  return failure;
}

absl::Status Blas::UseOwnWorkspace(bool may_allocate) {
  if (own_workspace_ == 0) {
    if (!may_allocate) {
      return absl::FailedPreconditionError(
          "cuBLASLt's workspace cannot be allocated during a capture: run once before it");
    }
    CUdeviceptr allocated = 0;
    RETURN_IF_ERROR(cuda_->Check(cuda_->MemAlloc(&allocated, workspace_bytes_),
                                 "allocating cuBLASLt's workspace"));
    own_workspace_ = allocated;
  }
  workspace_ = own_workspace_;
  return absl::OkStatus();
}

Blas::~Blas() {
  if (own_workspace_ != 0) cuda_->MemFree(own_workspace_);
  api_.cublasLtDestroy(context_);
}

MatmulDescriptors::MatmulDescriptors(const blas::Api& api, const KernelLaunch& launch,
                                     uint64_t workspace_bytes)
    : api_(api) {
  const MatmulCall& call = CallOf(launch);
  const bool is_double = call.dtype == kF64;
  const blas::ComputeType single =
      call.tf32 && call.dtype == kF32 ? blas::kComputeTf32 : blas::kCompute32;
  Check(api.cublasLtMatmulDescCreate(&matmul_, is_double ? blas::kCompute64 : single,
                                     is_double ? blas::kDouble : blas::kFloat));
  const auto operation = [](const MatrixArgument& matrix) {
    return matrix.column_major ? blas::kTransposed : blas::kPlain;
  };
  const auto set = api.cublasLtMatmulDescSetAttribute;
  Put(set, matmul_, blas::kTransposeA, operation(call.b));
  Put(set, matmul_, blas::kTransposeB, operation(call.a));
  Put(set, matmul_, blas::kEpilogue, EpilogueOf(call));
  // The heuristic takes the bias's alignment from its pointer.
  if (call.bias) Put(set, matmul_, blas::kBiasPointer, AddressOf(launch, *call.bias));

  layouts_ = {Describe(call, call.b, call.k, call.n), Describe(call, call.a, call.m, call.k),
              Describe(call, call.c.value_or(call.d), call.m, call.n),
              Describe(call, call.d, call.m, call.n)};

  Check(api.cublasLtMatmulPreferenceCreate(&preference_));
  const auto prefer = api.cublasLtMatmulPreferenceSetAttribute;
  Put(prefer, preference_, blas::kMaxWorkspace, workspace_bytes);
  // The other ways to split k keep their partial sums in the output's type.
  Put(prefer, preference_, blas::kReductionSchemes, blas::kReduceInComputeType);
  const std::array attributes = {blas::kAlignmentA, blas::kAlignmentB, blas::kAlignmentC,
                                 blas::kAlignmentD};
  const std::array alignments = Alignments(launch);
  for (size_t i = 0; i < attributes.size(); ++i)
    Put(prefer, preference_, attributes[i], alignments[i]);
}

blas::Layout* MatmulDescriptors::Describe(const MatmulCall& call, const MatrixArgument& matrix,
                                          int64_t rows, int64_t columns) {
  const auto [contiguous, strided] =
      matrix.column_major ? std::pair(rows, columns) : std::pair(columns, rows);
  // With one line, the distance to the next means nothing, but the library still checks it.
  const int64_t leading = strided == 1 ? std::max(matrix.leading, contiguous) : matrix.leading;
  if (leading < contiguous ||
      std::max({leading, strided, call.batch}) > std::numeric_limits<int32_t>::max()) {
    ok_ = expressible_ = false;
    return nullptr;
  }
  blas::Layout* layout = nullptr;
  Check(api_.cublasLtMatrixLayoutCreate(&layout, TypeOf(call.dtype), contiguous, strided, leading));
  if (call.batch > 1) {
    Put(api_.cublasLtMatrixLayoutSetAttribute, layout, blas::kBatchCount,
        static_cast<int32_t>(call.batch));
    Put(api_.cublasLtMatrixLayoutSetAttribute, layout, blas::kBatchStride, matrix.batch_stride);
  }
  return layout;
}

MatmulDescriptors::~MatmulDescriptors() {
  if (preference_ != nullptr) api_.cublasLtMatmulPreferenceDestroy(preference_);
  for (blas::Layout* layout : layouts_) {
    if (layout != nullptr) api_.cublasLtMatrixLayoutDestroy(layout);
  }
  if (matmul_ != nullptr) api_.cublasLtMatmulDescDestroy(matmul_);
}

absl::StatusOr<std::unique_ptr<MatmulPlan>> MatmulPlan::Create(const Blas& blas,
                                                               const KernelLaunch& launch) {
  // The heuristic has no preference for the bias's alignment, and its kernels load it in vectors.
  if (CallOf(launch).bias && Alignments(launch).back() < kFullAlignment) return nullptr;
  std::unique_ptr<MatmulPlan> plan(new MatmulPlan(blas, launch));
  const MatmulDescriptors& described = plan->descriptors_;
  if (!described.expressible()) return nullptr;
  if (!described.ok()) return absl::UnimplementedError("cuBLASLt refused the call's description");
  const auto [first, second, c, d] = described.layouts_;
  blas::Heuristic best = {};
  int count = 0;
  const blas::Status status =
      blas.api_.cublasLtMatmulAlgoGetHeuristic(blas.context_, described.matmul_, first, second, c,
                                               d, described.preference_, 1, &best, &count);
  if (status != blas::kSuccess || count == 0 || best.state != blas::kSuccess)
    return absl::UnimplementedError(absl::StrCat("cuBLASLt has no algorithm: status ", status));
  plan->algorithm_ = best.algorithm;
  return plan;
}

bool MatmulPlan::Interchangeable(const KernelLaunch& a, const KernelLaunch& b) {
  return a.library == b.library && (!a.library || Alignments(a) == Alignments(b));
}

absl::Status MatmulPlan::Run(const KernelLaunch& launch, CUstream stream) {
  const MatmulCall& call = CallOf(launch);
  const blas::Api& api = blas_.api_;
  if (call.bias) {
    descriptors_.Put(api.cublasLtMatmulDescSetAttribute, descriptors_.matmul_, blas::kBiasPointer,
                     AddressOf(launch, *call.bias));
  }
  static constexpr float kSingles[] = {0, 1};
  static constexpr double kDoubles[] = {0, 1};
  const auto scale = [&](int value) -> const void* {
    if (call.dtype == kF64) return &kDoubles[value];
    return &kSingles[value];
  };
  const auto at = [&](const MatrixArgument& matrix) { return Pointer(AddressOf(launch, matrix)); };
  const auto [first, second, c, d] = descriptors_.layouts_;
  // Without a C, its scale of 0 keeps the library from reading what stands in for it.
  const blas::Status status =
      !descriptors_.ok()
          ? blas::kNotSupported
          : api.cublasLtMatmul(blas_.context_, descriptors_.matmul_, scale(1), at(call.b), first,
                               at(call.a), second, scale(call.c ? 1 : 0),
                               at(call.c.value_or(call.d)), c, at(call.d), d, &algorithm_,
                               Pointer(workspace_), blas_.workspace_bytes_, stream);
  if (status == blas::kSuccess) return absl::OkStatus();
  return {status == blas::kNotSupported ? absl::StatusCode::kUnimplemented
                                        : absl::StatusCode::kInternal,
          absl::StrCat("cuBLASLt failed with status ", status)};
}

}  // namespace cinn_like::cuda
