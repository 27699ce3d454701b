// Reads an element's bits as another type.
#pragma once

#include <vector>

#include "hlir/builder.h"

namespace cinn_like {

// `to` has the size of x's type. A bool is whether any bit is set.
Value BitCast(Value x, DType to);

// For each node, whether it only moves 16-bit floats on their way to a bit-cast, or from one to an
// output. Such a node must not hold them as float32, which would change a NaN's bits.
std::vector<bool> BitCarriers(const Graph& graph);

}  // namespace cinn_like
