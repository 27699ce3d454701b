// Seeded random graphs over every primitive and type. Floats hold whole numbers that are small
// enough for every sum to be exact, so a kernel must equal the reference in whatever order it
// works.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "tests/cinn_like/kernel_harness.h"

namespace cinn_like {

// Sizes for a graph's symbols, and inputs of those sizes.
struct RandomRun {
  SizesByName sizes;
  NamedTensors inputs;
};

enum class RandomExtents : bool { kConstant, kOpen };

// Fills an empty builder, and returns runs for it: one if its extents are constant, and else some
// at the typical sizes, the largest, 0, 1 and in between. The graph need not be defined at all of
// them. A seed means the same graph on every machine.
std::vector<RandomRun> BuildRandomGraph(uint64_t seed, RandomExtents extents, Builder& builder);

// False for the outputs of norms and softmax, which round.
bool IsExactOutput(absl::string_view name);

}  // namespace cinn_like
