// Finds the values whose last bit can change an answer. The default numerics take no liberty with
// these: they are computed as written, and in 16 bits are rounded after every op.
#pragma once

#include <vector>

#include "hlir/graph.h"

namespace cinn_like {

// For each node, whether its value reaches one of these:
//   - a step, such as floor, a comparison or a cast to an integer;
//   - the edge of a domain, as of sqrt, log or acos, unless the graph proves that it stays inside,
//     as a sum of squares does.
// Nothing reaches through a dot, whose sum has no one right last bit. A value is also sensitive
// if it is the same expression as a sensitive one, or may cancel one in a sum or a quotient.
std::vector<bool> SensitiveValues(const Graph& graph);

}  // namespace cinn_like
