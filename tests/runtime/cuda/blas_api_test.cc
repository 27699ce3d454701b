// Holds our declarations of cuBLASLt to the real header and library, where the machine has them.
#include <cstddef>
#include <type_traits>

#include "runtime/cuda/blas.h"
#include "runtime/jit/toolkit.h"
#include "tests/runtime/status_matchers.h"

#if __has_include(<cublasLt.h>) && __has_include(<crt/host_defines.h>) && __has_include(<nv/target>)
#include <cublasLt.h>

namespace cinn_like::cuda::blas {
namespace {

constexpr bool Same(int64_t ours, int64_t theirs) { return ours == theirs; }

static_assert(Same(kSuccess, CUBLAS_STATUS_SUCCESS) &&
              Same(kInvalidValue, CUBLAS_STATUS_INVALID_VALUE) &&
              Same(kNotSupported, CUBLAS_STATUS_NOT_SUPPORTED));
static_assert(Same(kFloat, CUDA_R_32F) && Same(kDouble, CUDA_R_64F) && Same(kHalf, CUDA_R_16F) &&
              Same(kBFloat, CUDA_R_16BF));
static_assert(Same(kCompute32, CUBLAS_COMPUTE_32F) && Same(kCompute64, CUBLAS_COMPUTE_64F) &&
              Same(kComputeTf32, CUBLAS_COMPUTE_32F_FAST_TF32));
static_assert(Same(kPlain, CUBLAS_OP_N) && Same(kTransposed, CUBLAS_OP_T));
static_assert(Same(kNoEpilogue, CUBLASLT_EPILOGUE_DEFAULT) && Same(kRelu, CUBLASLT_EPILOGUE_RELU) &&
              Same(kBias, CUBLASLT_EPILOGUE_BIAS) && Same(kGelu, CUBLASLT_EPILOGUE_GELU) &&
              Same(kRelu | kBias, CUBLASLT_EPILOGUE_RELU_BIAS) &&
              Same(kGelu | kBias, CUBLASLT_EPILOGUE_GELU_BIAS));
static_assert(Same(kReduceInComputeType, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE));
static_assert(Same(kBatchCount, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) &&
              Same(kBatchStride, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET));
static_assert(Same(kTransposeA, CUBLASLT_MATMUL_DESC_TRANSA) &&
              Same(kTransposeB, CUBLASLT_MATMUL_DESC_TRANSB) &&
              Same(kEpilogue, CUBLASLT_MATMUL_DESC_EPILOGUE) &&
              Same(kBiasPointer, CUBLASLT_MATMUL_DESC_BIAS_POINTER));
static_assert(Same(kMaxWorkspace, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) &&
              Same(kReductionSchemes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) &&
              Same(kAlignmentA, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES) &&
              Same(kAlignmentB, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES) &&
              Same(kAlignmentC, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES) &&
              Same(kAlignmentD, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES));
static_assert(sizeof(Algorithm) == sizeof(cublasLtMatmulAlgo_t) &&
              sizeof(Heuristic) == sizeof(cublasLtMatmulHeuristicResult_t) &&
              offsetof(Heuristic, state) == offsetof(cublasLtMatmulHeuristicResult_t, state));

// Our type for each of theirs.
template <typename Theirs>
struct Ours : std::type_identity<Theirs> {};
template <typename Theirs>
struct Ours<Theirs*> : std::type_identity<typename Ours<Theirs>::type*> {};
template <typename Theirs>
struct Ours<const Theirs> : std::type_identity<const typename Ours<Theirs>::type> {};
template <typename Result, typename... Parameters>
struct Ours<Result(Parameters...)>
    : std::type_identity<typename Ours<Result>::type(typename Ours<Parameters>::type...)> {};
#define STANDS_FOR(ours, theirs) \
  template <>                    \
  struct Ours<theirs> : std::type_identity<ours> {}
STANDS_FOR(Status, cublasStatus_t);
STANDS_FOR(DataType, cudaDataType_t);
STANDS_FOR(ComputeType, cublasComputeType_t);
STANDS_FOR(LayoutAttribute, cublasLtMatrixLayoutAttribute_t);
STANDS_FOR(MatmulAttribute, cublasLtMatmulDescAttributes_t);
STANDS_FOR(PreferenceAttribute, cublasLtMatmulPreferenceAttributes_t);
STANDS_FOR(Context, cublasLtContext);
STANDS_FOR(Matmul, cublasLtMatmulDescOpaque_t);
STANDS_FOR(Layout, cublasLtMatrixLayoutOpaque_t);
STANDS_FOR(Preference, cublasLtMatmulPreferenceOpaque_t);
STANDS_FOR(Algorithm, cublasLtMatmulAlgo_t);
STANDS_FOR(Heuristic, cublasLtMatmulHeuristicResult_t);

#define SAME_SIGNATURE(name, parameters) \
  static_assert(                         \
      std::is_same_v<Ours<decltype(&::cublasLt##name)>::type, decltype(Api::cublasLt##name)>);
CINN_LIKE_BLAS_FUNCTIONS(SAME_SIGNATURE)

}  // namespace
}  // namespace cinn_like::cuda::blas
#endif

namespace cinn_like::cuda {
namespace {

// Descriptors need no GPU, and the library checks the size of each attribute.
TEST(RealCublasLt, TakesOurDescriptors) {
  absl::StatusOr<blas::Api> api = absl::UnavailableError("");
  for (const std::filesystem::path& folder : ToolkitFolders()) {
    for (const char* name : {"libcublasLt.so.13", "libcublasLt.so.12"}) {
      if (absl::IsUnavailable(api.status())) api = blas::Api::Open(folder / name);
    }
  }
  if (absl::IsUnavailable(api.status())) GTEST_SKIP() << "cuBLASLt is not installed";
  ASSERT_THAT(api, Succeeds());
  for (const DType type : {kF16, kBF16, kF32, kF64}) {
    const MatrixArgument matrix = {.leading = 64, .batch_stride = 4096};
    const KernelLaunch launch = {
        .arguments = {{256}},
        .library = MatmulCall{type, true, 8, 16, 32, 3, matrix, matrix, matrix, matrix, matrix,
                              MatmulCall::kGeluTanh}};
    EXPECT_TRUE(MatmulDescriptors(*api, launch, 1 << 20).ok()) << Name(type);
  }
}

}  // namespace
}  // namespace cinn_like::cuda
