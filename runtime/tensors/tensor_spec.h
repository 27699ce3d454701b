// What a program declares about its inputs and outputs, and the check of tensors against that.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "hlir/status.h"
#include "hlir/tensor.h"

namespace cinn_like {

// A proto::TensorSpec with its sizes known. `shape` passes CountElements.
struct TensorSpec {
  std::string name;
  DType dtype = kF32;
  std::vector<int64_t> shape;

  int64_t byte_size() const;
  // Such as "float16[2, 3]".
  std::string TypeString() const;
};

// A tensor of zeros, or an error if the shape is invalid or the host's memory cannot hold it.
absl::StatusOr<Tensor> AllocateTensor(DType dtype, std::vector<int64_t> shape);
// Each element as Scalar::CastTo gives it.
absl::StatusOr<Tensor> CastTensor(const Tensor& tensor, DType dtype);

// Puts `inputs` in the order of `names`, or names the one that is missing, unknown or repeated.
// `type_of` describes an input, given its position, for that message.
absl::StatusOr<NamedTensors> OrderInputs(absl::Span<const std::string> names,
                                         absl::FunctionRef<std::string(int)> type_of,
                                         const NamedTensors& inputs);

// Puts `inputs` in the order of `specs`, or names the one that is missing, unknown, repeated, or
// of the wrong type or shape. A tensor may also come in the NumpyType of its input.
absl::StatusOr<NamedTensors> MatchInputs(absl::Span<const TensorSpec> specs,
                                         const NamedTensors& inputs);

}  // namespace cinn_like
