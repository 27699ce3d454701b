// Reads the bytes of a model's files. Messages leave it to the caller to name the file.
#pragma once

#include <google/protobuf/message_lite.h>

#include <cstdint>
#include <string>
#include <vector>

#include "hlir/status.h"
#include "hlir/tensor.h"

namespace cinn_like {

// Fails for anything but a regular file, and for a Git LFS pointer that stands in for one.
absl::StatusOr<int64_t> ModelFileSize(const std::string& path);

// The elements from `offset` on. Allocates nothing unless the file has them. `shape` must pass
// CountElements.
absl::StatusOr<Tensor> ReadModelTensor(const std::string& path, int64_t offset, DType dtype,
                                       const std::vector<int64_t>& shape);

// A whole file that holds one Protobuf message, and so is under 2 GiB.
absl::StatusOr<std::string> ReadMessageFile(const std::string& path);
// Whether such a file holds a `message`. Its bytes are never in memory all at once.
absl::StatusOr<bool> ParseMessageFile(const std::string& path,
                                      google::protobuf::MessageLite& message);

}  // namespace cinn_like
