// Exporters hide a key with the lowest finite float, but a kernel may skip only those that are
// -inf.
#pragma once

#include "hlir/graph.h"

namespace cinn_like {

// In an attention whose only mask depends on positions alone, and provably leaves every query the
// first key or its own, replaces the lowest float by -inf. That matters only to scores that are
// infinite or about 65,000 apart, so it is for Numerics::kDefault. It follows FindAttention.
Graph HardenMasks(const Graph& graph);

}  // namespace cinn_like
