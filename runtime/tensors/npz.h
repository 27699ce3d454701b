// NumPy's .npz format: a zip archive with a NAME.npy member for each array.
#pragma once

#include <string>

#include "hlir/status.h"
#include "hlir/tensor.h"

namespace cinn_like {

// Stored or compressed, with or without Zip64.
absl::StatusOr<NamedTensors> ParseNpz(absl::string_view archive);

// Stored, with bfloat16 widened to float32. Equal tensors give equal bytes.
absl::StatusOr<std::string> SerializeNpz(const NamedTensors& tensors);

}  // namespace cinn_like
