// Reads the bytes of a model's files. Messages leave it to the caller to name the file.
#pragma once

#include <cstdint>
#include <string>

#include "hlir/status.h"

namespace cinn_like {

// Fails for anything but a regular file, and for a Git LFS pointer that stands in for one.
absl::StatusOr<int64_t> ModelFileSize(const std::string& path);

// `count` bytes from `offset`. Allocates nothing unless the file has them.
absl::StatusOr<std::string> ReadModelBytes(const std::string& path, int64_t offset, int64_t count);

// A whole file that holds one Protobuf message, and so is under 2 GiB.
absl::StatusOr<std::string> ReadMessageFile(const std::string& path);

}  // namespace cinn_like
