// The checks that a program makes on its sizes before it runs. Every program here has passed
// ValidateProgram, and every dimension has a size.
#pragma once

#include <vector>

#include "hlir/status.h"
#include "runtime/program/sizes.h"

namespace cinn_like {

// Fails at the first check that does not hold. The message names its node, the axes of the inputs
// that it depends on, and the nearest sizes that would fit them.
absl::Status RunSizeChecks(const proto::Program& program, const Sizes& sizes);

// Sizes near the given ones at which the checks hold, as far as changing one dimension at a time
// finds any. Only those that are `free` change.
std::vector<std::optional<int64_t>> MovedToFit(const proto::Program& program, const Sizes& sizes,
                                               const std::vector<bool>& free);

// The dimensions that `size` depends on, ascending.
std::vector<int> DimensionsOf(const proto::Program& program, const proto::Size& size);

}  // namespace cinn_like
