// What a program declares about its inputs and outputs, and the check of tensors against that.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "hlir/status.h"
#include "hlir/tensor.h"

namespace cinn_like {

namespace proto {
class Program;
}  // namespace proto

// The checked form of proto::TensorSpec: `shape` passes CountElements.
struct TensorSpec {
  std::string name;
  DType dtype = kF32;
  std::vector<int64_t> shape;

  int64_t byte_size() const;
  // Such as "float16[2, 3]".
  std::string TypeString() const;
};

absl::StatusOr<std::vector<TensorSpec>> InputSpecs(const proto::Program& program);
absl::StatusOr<std::vector<TensorSpec>> OutputSpecs(const proto::Program& program);

// A tensor of zeros, or an error if the shape is invalid or the host's memory cannot hold it.
absl::StatusOr<Tensor> AllocateTensor(DType dtype, std::vector<int64_t> shape);

// Puts `inputs` in the order of `specs`, or names the one that is missing, unknown, repeated, or
// of the wrong type or shape. A float32 tensor is rounded for a bfloat16 input, since NumPy's files
// have no such type.
absl::StatusOr<NamedTensors> MatchInputs(absl::Span<const TensorSpec> specs,
                                         const NamedTensors& inputs);

}  // namespace cinn_like
