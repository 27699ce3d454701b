// What every format of model is held to. docs/limits.md lists the limits.
#pragma once

#include <cstdint>
#include <string>

#include "hlir/status.h"

namespace cinn_like {

inline constexpr int64_t kMaxOps = 1'000'000;
inline constexpr int64_t kMaxDimensions = 4096;

// Of a file's nodes, and of the primitives that they become.
absl::Status CheckOpCount(int64_t ops);
absl::Status CheckDimensionCount(int64_t dimensions);

// For a name that callers must spell, and a program stores: an input's, an output's or a
// dimension's.
absl::Status CheckPublicName(absl::string_view name);

// What people are shown for a node of this name. It is UTF-8, and short enough to copy into each
// primitive.
std::string LabelFor(absl::string_view name);

}  // namespace cinn_like
