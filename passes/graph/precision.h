// Changes of precision that the user asks for. They apply to the graph as it was read.
#pragma once

#include "hlir/graph.h"

namespace cinn_like {

// Lets float32 dots round their operands to TF32, which tensor cores take.
Graph AllowTf32(const Graph& graph);

// Makes a float32 model work in `dtype`, which is float16 or bfloat16: its dots, their weights and
// biases, its embeddings, and the values that pass between those. Inputs and outputs keep their
// types. Sums, and what is computed from their results until a dot needs it, stay in float32, and
// so do the norms and softmax. No weight is made infinite, and no row or column of weights
// subnormal: what reads such a one stays in float32.
//
// The result holds none of the float32 weights that it converted, so drop `graph` to free them.
Graph ConvertPrecision(const Graph& graph, DType dtype);

}  // namespace cinn_like
