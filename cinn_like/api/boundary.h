// What crosses between the C API and the code behind it: errors, flags, devices and tensors.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "cinn_like/options/flags.h"
#include "hlir/dtype.h"
#include "hlir/status.h"
#include "include/cinn_like/cinn_like.h"
#include "runtime/driver.h"
#include "runtime/tensors/tensor_view.h"

namespace cinn_like::boundary {

// Runs `work`, and keeps the message of its failure or its exception for cinn_like_last_error. A
// fork by another thread waits meanwhile.
cinn_like_status Guard(absl::FunctionRef<absl::Status()> work) noexcept;

// Fails, naming the parameter, if `pointer` is null.
absl::Status Require(absl::string_view name, const void* pointer);

absl::StatusOr<absl::string_view> GivenBytes(const void* bytes, int64_t size);

// `flags` is null, or a list that ends with null.
absl::StatusOr<Invocation> ReadFlags(Command command, const char* const* flags);

absl::StatusOr<std::unique_ptr<Driver>> OpenGpu(int number);

// Whether the CPU is to stand in after that failure of OpenGpu. Where there is a GPU, the user is
// warned once that it goes unused.
bool FallsBackAfter(Device asked, const absl::Status& failure);

cinn_like_dtype ToDLPack(DType type);

// Checks all but the data and the device. The view points to the tensor's shape.
absl::StatusOr<TensorView> ViewOf(const cinn_like_tensor& tensor);

}  // namespace cinn_like::boundary
