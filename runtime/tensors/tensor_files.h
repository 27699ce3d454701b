// The files that `--inputs` reads and `--outputs` writes.
#pragma once

#include <string>

#include "hlir/status.h"
#include "hlir/tensor.h"

namespace cinn_like {

// `source` is an .npz file, a .safetensors file, or a list such as "x=a.npy,y=b.npy". Extensions
// may be in either case.
absl::StatusOr<NamedTensors> ReadTensors(const std::string& source);

// Writes atomically and without compression. NumPy has no bfloat16, so that becomes float32.
absl::Status WriteNpz(const NamedTensors& tensors, const std::string& path);

}  // namespace cinn_like
