// Inputs for a run that was given none.
#pragma once

#include <cstdint>

#include "absl/types/span.h"
#include "hlir/status.h"
#include "hlir/tensor.h"
#include "runtime/tensors/tensor_spec.h"

namespace cinn_like {

// Floats are standard normal. Bools and 32- and 64-bit integers are 0 or 1, so that they are valid
// as indices. Narrower integers, which hold quantised data, cover their whole range. A tensor's
// values depend only on its spec and the seed. Fails if the host's memory is too small.
absl::StatusOr<NamedTensors> RandomInputs(absl::Span<const TensorSpec> specs, uint64_t seed = 0);

}  // namespace cinn_like
