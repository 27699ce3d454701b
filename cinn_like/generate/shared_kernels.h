// A model's layers often need kernels that differ only in their sizes. One kernel then serves them
// all, and each launch passes it the numbers in which they differ.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "passes/backend.h"

namespace cinn_like {

struct SharedKernel {
  struct User {
    // Among the patterns.
    size_t number;
    // They come before its other arguments.
    std::vector<int64_t> constants;
  };

  std::string text;
  std::vector<User> users;
};

// A kernel that has no pattern, or is like no other, is in none of these.
std::vector<SharedKernel> ShareKernels(absl::Span<const std::optional<KernelPattern>> patterns,
                                       const Backend& backend);

}  // namespace cinn_like
