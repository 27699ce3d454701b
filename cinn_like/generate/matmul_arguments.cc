#include "cinn_like/generate/matmul_arguments.h"

#include <algorithm>

namespace cinn_like {

void WriteTensorMap(const kir::TensorMap& map, DType dtype, SizeWriter& size,
                    proto::TensorMap& written) {
  const int bytes = SizeOf(dtype);
  written.set_element_bytes(bytes);
  *written.mutable_offset_bytes() = size(map.offset * bytes);
  // Drivers make no map of an empty operand, so a kernel must not read a box of one.
  for (Expr extent : map.extents) *written.add_extents() = size(Max(extent, 0));
  for (Expr stride : map.strides)
    *written.add_stride_bytes() = size(Max(stride * bytes, kVectorBytes));
  for (int extent : {map.box[0], map.box[1], 1}) written.add_box(extent);
  written.set_swizzle_bytes(map.box[0] * bytes);
}

void WriteLibraryCall(const LibraryCall& call, SizeWriter& size, proto::MatmulCall& written) {
  const auto write = [&](const LibraryMatrix& matrix, proto::Matrix* to) {
    to->set_argument(matrix.tensor);
    *to->mutable_offset() = size(matrix.offset);
    *to->mutable_leading() = size(matrix.stride);
    *to->mutable_batch_stride() = size(matrix.batch_stride);
    to->set_column_major(matrix.transposed);
  };
  written.set_dtype(std::string(Name(call.dtype)));
  written.set_tf32(call.shape.tf32);
  *written.mutable_m() = size(call.shape.m);
  *written.mutable_n() = size(call.shape.n);
  *written.mutable_k() = size(call.shape.k);
  *written.mutable_batch() = size(call.shape.batch);
  write(call.a, written.mutable_a());
  write(call.b, written.mutable_b());
  write(call.d, written.mutable_d());
  if (call.residual) write(*call.residual, written.mutable_c());
  if (call.bias) write(*call.bias, written.mutable_bias());
  if (call.gelu_tanh) written.set_activation(proto::MatmulCall::GELU_TANH);
}

}  // namespace cinn_like
