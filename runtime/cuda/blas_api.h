// The part of cuBLASLt's binary interface that we call, resolved at run time. It is declared here
// so that the build needs none of cuBLAS's headers; a test holds it to them where they exist.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <string>

#include "hlir/status.h"

namespace cinn_like::cuda::blas {

enum Status : int { kSuccess = 0, kInvalidValue = 7, kNotSupported = 15 };
enum DataType : int { kFloat = 0, kDouble = 1, kHalf = 2, kBFloat = 14 };
enum ComputeType : int { kCompute32 = 68, kCompute64 = 70, kComputeTf32 = 77 };
enum Operation : int32_t { kPlain = 0, kTransposed = 1 };
// Bias combines with either activation.
enum Epilogue : uint32_t { kNoEpilogue = 1, kRelu = 2, kBias = 4, kGelu = 32 };
enum ReductionScheme : uint32_t { kReduceInComputeType = 2 };

// The comments give the types of their values.
enum LayoutAttribute : int {
  kBatchCount = 5,   // int32_t
  kBatchStride = 6,  // int64_t
};
enum MatmulAttribute : int {
  kTransposeA = 3,   // Operation
  kTransposeB = 4,   // Operation
  kEpilogue = 7,     // Epilogue
  kBiasPointer = 8,  // A pointer
};
enum PreferenceAttribute : int {
  kMaxWorkspace = 1,      // uint64_t
  kReductionSchemes = 3,  // ReductionScheme
  kAlignmentA = 5,        // uint32_t, as are the next three
  kAlignmentB = 6,
  kAlignmentC = 7,
  kAlignmentD = 8,
};

struct Context;
struct Matmul;
struct Layout;
struct Preference;

struct Algorithm {
  uint64_t data[8];
};

struct Heuristic {
  Algorithm algorithm;
  size_t workspace_bytes;
  Status state;
  float waves;
  int reserved[4];
};

// Each is cublasLt<name>, with these parameters, and returns a Status.
#define CINN_LIKE_BLAS_FUNCTIONS(X)                                                              \
  X(Create, (Context**))                                                                         \
  X(Destroy, (Context*))                                                                         \
  X(MatmulDescCreate, (Matmul**, ComputeType, DataType))                                         \
  X(MatmulDescSetAttribute, (Matmul*, MatmulAttribute, const void*, size_t))                     \
  X(MatmulDescDestroy, (Matmul*))                                                                \
  X(MatrixLayoutCreate, (Layout**, DataType, uint64_t, uint64_t, int64_t))                       \
  X(MatrixLayoutSetAttribute, (Layout*, LayoutAttribute, const void*, size_t))                   \
  X(MatrixLayoutDestroy, (Layout*))                                                              \
  X(MatmulPreferenceCreate, (Preference**))                                                      \
  X(MatmulPreferenceSetAttribute, (Preference*, PreferenceAttribute, const void*, size_t))       \
  X(MatmulPreferenceDestroy, (Preference*))                                                      \
  X(MatmulAlgoGetHeuristic,                                                                      \
    (Context*, Matmul*, Layout*, Layout*, Layout*, Layout*, Preference*, int, Heuristic*, int*)) \
  X(Matmul,                                                                                      \
    (Context*, Matmul*, const void*, const void*, Layout*, const void*, Layout*, const void*,    \
     const void*, Layout*, void*, Layout*, const Algorithm*, void*, size_t, CUstream))

struct Api {
  // `library` is a path, or a name for the loader to find. It stays loaded.
  static absl::StatusOr<Api> Open(const std::string& library);

#define CINN_LIKE_DECLARE(name, parameters) Status(*cublasLt##name) parameters = nullptr;
  CINN_LIKE_BLAS_FUNCTIONS(CINN_LIKE_DECLARE)
#undef CINN_LIKE_DECLARE
};

}  // namespace cinn_like::cuda::blas
