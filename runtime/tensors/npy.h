// NumPy's .npy format: one array, after a header that is a Python dictionary.
#pragma once

#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "hlir/status.h"
#include "hlir/tensor.h"

namespace cinn_like {

// Fills `to` with the next `count` bytes of a file.
using ReadBytes = absl::FunctionRef<absl::Status(char* to, int64_t count)>;

// Reads versions 1 to 3, in either byte order and either axis order. It never reads past `size`,
// and reads the data straight into the tensor.
absl::StatusOr<Tensor> ReadNpy(uint64_t size, ReadBytes read);
absl::StatusOr<Tensor> ParseNpy(absl::string_view bytes);

// What goes before the bytes of `tensor`, whose type is not bfloat16.
std::string NpyHeader(const Tensor& tensor);

}  // namespace cinn_like
