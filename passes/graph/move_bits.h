// Kernels hold 16-bit floats as float32, and the conversions change a NaN's bits.
#pragma once

#include "hlir/graph.h"

namespace cinn_like {

// Moves as integers the 16-bit floats that are on their way to a bit-cast, or from one to an
// output. A bit-cast is then next to the load or the store, where a kernel converts nothing.
Graph MoveBitsAsIntegers(const Graph& graph);

}  // namespace cinn_like
