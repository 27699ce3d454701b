// Seeded random graphs over every primitive and type. Floats hold whole numbers that are small
// enough for every sum to be exact, so a kernel must equal the reference in whatever order it
// works.
#pragma once

#include <cstdint>

#include "absl/strings/string_view.h"
#include "hlir/builder.h"

namespace cinn_like {

// Fills an empty builder, and returns its inputs. A seed means the same graph on every machine.
NamedTensors BuildRandomGraph(uint64_t seed, Builder& builder);

// False for the outputs of norms and softmax, which round.
bool IsExactOutput(absl::string_view name);

}  // namespace cinn_like
