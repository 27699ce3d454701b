// The .safetensors format: a JSON table of tensors, followed by their bytes.
#pragma once

#include "hlir/status.h"
#include "hlir/tensor.h"

namespace cinn_like {

// The tensors come in the order of their names.
absl::StatusOr<NamedTensors> ParseSafetensors(absl::string_view file);

}  // namespace cinn_like
