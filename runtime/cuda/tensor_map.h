// Turns a TensorMap into the 128 bytes that a kernel takes.
#pragma once

#include "runtime/cuda/api.h"
#include "runtime/driver.h"

namespace cinn_like::cuda {

// CUDA has no map of an empty array, so that is all zeros, and the kernel must not copy through it.
absl::Status EncodeTensorMap(const Api& api, const TensorMap& map, DeviceAddress base,
                             CUtensorMap* encoded);

}  // namespace cinn_like::cuda
