#include "tests/runtime/cuda/mock_blas.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <numbers>

#include "hlir/dtype.h"
#include "runtime/cuda/blas_api.h"
#include "tests/runtime/cuda/mock_cuda.h"

namespace cinn_like::cuda::blas {

struct Context {};
struct Matmul {
  ComputeType compute;
  DataType scale;
  int32_t transposes[2] = {kPlain, kPlain};
  uint32_t epilogue = kNoEpilogue;
  const void* bias = nullptr;
};
struct Layout {
  DataType type;
  int64_t rows, columns, leading;
  int32_t batch = 1;
  int64_t stride = 0;
};
struct Preference {
  uint64_t workspace = 0;
  uint32_t schemes = 7;
  uint32_t alignments[4] = {256, 256, 256, 256};
};
// The algorithm remembers what it was promised.
static_assert(sizeof(Preference) <= sizeof(Algorithm));

namespace {

MockBlas mock_blas;

template <typename Object>
Status MakeHandle(Object** handle, Object value) {
  const std::unique_lock lock = LockMockCuda();
  ++MockCudaState().live_objects;
  *handle = new Object(value);
  return kSuccess;
}

template <typename Object>
Status DestroyHandle(Object* handle) {
  const std::unique_lock lock = LockMockCuda();
  // By then the real one has destroyed what it would use.
  if (MockCudaState().ended != CUDA_SUCCESS) std::abort();
  --MockCudaState().live_objects;
  delete handle;
  return kSuccess;
}

template <typename Field>
Status Set(Field& field, const void* value, size_t bytes) {
  if (bytes != sizeof(field)) return kInvalidValue;
  std::memcpy(static_cast<void*>(&field), value, bytes);
  return kSuccess;
}

DType TypeOf(DataType type) {
  return type == kHalf ? kF16 : type == kBFloat ? kBF16 : type == kDouble ? kF64 : kF32;
}

double Read(const void* data, DataType type, int64_t index) {
  uint64_t bits = 0;
  const int bytes = SizeOf(TypeOf(type));
  MockCudaState().device->Read(&bits, reinterpret_cast<CUdeviceptr>(data) + index * bytes, bytes);
  return Scalar::FromBits(TypeOf(type), bits).ToDouble();
}

double ScaleAt(const void* host, DataType type) {
  return type == kDouble ? *static_cast<const double*>(host) : *static_cast<const float*>(host);
}

struct Operand {
  int64_t rows() const { return transposed ? layout.columns : layout.rows; }
  int64_t columns() const { return transposed ? layout.rows : layout.columns; }
  int64_t Index(int batch, int64_t row, int64_t column) const {
    return batch * layout.stride +
           (transposed ? column + row * layout.leading : row + column * layout.leading);
  }
  double At(int batch, int64_t row, int64_t column) const {
    return Read(data, layout.type, Index(batch, row, column));
  }
  bool IsAligned(uint64_t bytes) const {
    return reinterpret_cast<uint64_t>(data) % bytes == 0 &&
           layout.stride * SizeOf(TypeOf(layout.type)) % bytes == 0;
  }

  const void* data;
  Layout layout;
  bool transposed = false;
};

struct Product {
  bool IsValid(const Preference& promised) const {
    const Operand* const operands[] = {&a, &b, &c, &d};
    for (int i = 0; i < 4; ++i) {
      const Layout& layout = operands[i]->layout;
      if (layout.leading < layout.rows || layout.batch != d.layout.batch ||
          layout.type != d.layout.type || !operands[i]->IsAligned(promised.alignments[i])) {
        return false;
      }
    }
    const bool is_double = d.layout.type == kDouble;
    return a.rows() == d.rows() && a.columns() == b.rows() && b.columns() == d.columns() &&
           c.rows() == d.rows() && c.columns() == d.columns() &&
           (matmul.compute == kCompute64) == is_double &&
           matmul.scale == (is_double ? kDouble : kFloat) &&
           (matmul.epilogue == kNoEpilogue || (matmul.epilogue != 0 && matmul.epilogue % 2 == 0));
  }

  double Element(int batch, int64_t row, int64_t column) const {
    double x = 0;
    for (int64_t k = 0; k < a.columns(); ++k)
      x += alpha * a.At(batch, row, k) * b.At(batch, k, column);
    if (beta != 0) x += beta * c.At(batch, row, column);
    if ((matmul.epilogue & kBias) != 0) x += Read(matmul.bias, d.layout.type, row);
    if ((matmul.epilogue & kRelu) != 0) return std::max(x, 0.0);
    if ((matmul.epilogue & kGelu) == 0) return x;
    return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
  }

  CUresult operator()() const {
    const DType type = TypeOf(d.layout.type);
    for (int batch = 0; batch < d.layout.batch; ++batch) {
      for (int64_t i = 0; i < d.rows() * d.columns(); ++i) {
        const int64_t row = i % d.rows(), column = i / d.rows();
        const uint64_t bits = Scalar::FromDouble(type, Element(batch, row, column)).bits();
        MockCudaState().device->Write(result + d.Index(batch, row, column) * SizeOf(type), &bits,
                                      SizeOf(type));
      }
    }
    return CUDA_SUCCESS;
  }

  Matmul matmul;
  double alpha, beta;
  Operand a, b, c, d;
  CUdeviceptr result;
};

}  // namespace

extern "C" {

Status cublasLtCreate(Context** context) {
  return mock_blas.starts && MockContextDepth() > 0 ? MakeHandle(context, {}) : kNotSupported;
}
Status cublasLtMatmulDescCreate(Matmul** matmul, ComputeType compute, DataType scale) {
  return MakeHandle(matmul, {compute, scale});
}
Status cublasLtMatrixLayoutCreate(Layout** layout, DataType type, uint64_t rows, uint64_t columns,
                                  int64_t leading) {
  return MakeHandle(layout,
                    {type, static_cast<int64_t>(rows), static_cast<int64_t>(columns), leading});
}
Status cublasLtMatmulPreferenceCreate(Preference** preference) {
  return MakeHandle(preference, {});
}
Status cublasLtDestroy(Context* context) { return DestroyHandle(context); }
Status cublasLtMatmulDescDestroy(Matmul* matmul) { return DestroyHandle(matmul); }
Status cublasLtMatrixLayoutDestroy(Layout* layout) { return DestroyHandle(layout); }
Status cublasLtMatmulPreferenceDestroy(Preference* preference) { return DestroyHandle(preference); }

Status cublasLtMatmulDescSetAttribute(Matmul* matmul, MatmulAttribute which, const void* value,
                                      size_t bytes) {
  if (which == kEpilogue) return Set(matmul->epilogue, value, bytes);
  if (which == kBiasPointer) return Set(matmul->bias, value, bytes);
  return Set(matmul->transposes[which - kTransposeA], value, bytes);
}

Status cublasLtMatrixLayoutSetAttribute(Layout* layout, LayoutAttribute which, const void* value,
                                        size_t bytes) {
  return which == kBatchCount ? Set(layout->batch, value, bytes)
                              : Set(layout->stride, value, bytes);
}

Status cublasLtMatmulPreferenceSetAttribute(Preference* preference, PreferenceAttribute which,
                                            const void* value, size_t bytes) {
  if (which == kMaxWorkspace) return Set(preference->workspace, value, bytes);
  if (which == kReductionSchemes) return Set(preference->schemes, value, bytes);
  return Set(preference->alignments[which - kAlignmentA], value, bytes);
}

Status cublasLtMatmulAlgoGetHeuristic(Context*, Matmul*, Layout*, Layout*, Layout*, Layout*,
                                      Preference* preference, int /*wanted*/, Heuristic* results,
                                      int* count) {
  *count = mock_blas.has_algorithm ? 1 : 0;
  *results = {.workspace_bytes = preference->workspace};
  std::memcpy(&results->algorithm, preference, sizeof(*preference));
  return kSuccess;
}

Status cublasLtMatmul(Context*, Matmul* matmul, const void* alpha, const void* a, Layout* a_layout,
                      const void* b, Layout* b_layout, const void* beta, const void* c,
                      Layout* c_layout, void* d, Layout* d_layout, const Algorithm* algorithm,
                      void* workspace, size_t workspace_bytes, CUstream stream) {
  const std::unique_lock lock = LockMockCuda();
  ++MockCudaState().calls["cublasLtMatmul"];
  if (mock_blas.failure != 0) return static_cast<Status>(mock_blas.failure);
  Preference promised;
  std::memcpy(static_cast<void*>(&promised), algorithm, sizeof(promised));
  const Product product = {*matmul,
                           ScaleAt(alpha, matmul->scale),
                           ScaleAt(beta, matmul->scale),
                           {a, *a_layout, matmul->transposes[0] == kTransposed},
                           {b, *b_layout, matmul->transposes[1] == kTransposed},
                           {c, *c_layout},
                           {d, *d_layout},
                           reinterpret_cast<CUdeviceptr>(d)};
  if (!product.IsValid(promised) || workspace == nullptr || workspace_bytes < promised.workspace ||
      MockContextDepth() == 0) {
    return kInvalidValue;
  }
  mock_blas.compute_type = matmul->compute;
  mock_blas.workspace = reinterpret_cast<uint64_t>(workspace);
  mock_blas.reduction_schemes = promised.schemes;
  return MockSubmit(stream, {.kernel = "cuBLASLt", .work = product}) == CUDA_SUCCESS
             ? kSuccess
             : kInvalidValue;
}

}  // extern "C"

}  // namespace cinn_like::cuda::blas

cinn_like::MockBlas& cinn_like::ResetMockBlas() { return cuda::blas::mock_blas = {}; }
