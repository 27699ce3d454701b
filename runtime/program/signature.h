// Gives a program's open dimensions their sizes, and so its inputs and outputs their shapes. Every
// program here has passed ValidateProgram.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "hlir/status.h"
#include "runtime/program/sizes.h"
#include "runtime/tensors/tensor_spec.h"

namespace cinn_like {

namespace proto {
class TensorSpec;
}  // namespace proto

// Dimensions by name.
using NamedSizes = std::map<std::string, int64_t>;

// The sizes in `fixed`, and for other dimensions the typical ones, or the nearest that pass the
// program's checks.
absl::StatusOr<Sizes> TypicalSizes(const proto::Program& program, const NamedSizes& fixed = {});

// The sizes in `fixed`, and those that the inputs' shapes imply. `given` is in the program's order,
// and its types are only for messages. Fails, naming the tensor and the axis, if a shape does not
// fit, a size is outside its dimension's limits or breaks a check; and if nothing decides some
// dimension.
absl::StatusOr<Sizes> SizesForShapes(const proto::Program& program,
                                     absl::Span<const TensorSpec> given,
                                     const NamedSizes& fixed = {});
// The same for tensors that are matched by name.
absl::StatusOr<Sizes> SizesForInputs(const proto::Program& program, const NamedTensors& inputs,
                                     const NamedSizes& fixed = {});

absl::StatusOr<TensorSpec> SpecAt(const Sizes& sizes, const proto::TensorSpec& declared);
// Whether it depends on a dimension that only a run gives a size.
bool HasComputedShape(const proto::Program& program, const proto::TensorSpec& spec);
absl::StatusOr<std::vector<TensorSpec>> InputSpecs(const proto::Program& program,
                                                   const Sizes& sizes);
absl::StatusOr<std::vector<TensorSpec>> OutputSpecs(const proto::Program& program,
                                                    const Sizes& sizes);

// Such as "float16[batch, 768]".
std::string TypeString(const proto::Program& program, const proto::TensorSpec& spec);
// Such as "batch = 2, length = 128".
std::string ToString(const proto::Program& program, const Sizes& sizes);

}  // namespace cinn_like
