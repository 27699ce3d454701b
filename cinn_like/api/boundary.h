// What crosses between the C API and the code behind it: errors, flags and tensors.
#pragma once

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "hlir/dtype.h"
#include "hlir/status.h"
#include "include/cinn_like/cinn_like.h"
#include "runtime/tensors/tensor_view.h"

namespace cinn_like::boundary {

// Runs `work`, and keeps the message of its failure or its exception for cinn_like_last_error. A
// fork by another thread waits meanwhile.
cinn_like_status Guard(absl::FunctionRef<absl::Status()> work) noexcept;

// Fails, naming the parameter, if `pointer` is null.
absl::Status Require(absl::string_view name, const void* pointer);

// Calls `take` with each flag's name and value. A flag without a value has the value "true".
absl::Status ForEachFlag(
    const char* const* flags,
    absl::FunctionRef<absl::Status(absl::string_view, absl::string_view)> take);

cinn_like_dtype ToDLPack(DType type);

// Checks all but the data and the device. The view points to the tensor's shape.
absl::StatusOr<TensorView> ViewOf(const cinn_like_tensor& tensor);

}  // namespace cinn_like::boundary
