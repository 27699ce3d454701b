// The liberties that Numerics::kDefault takes. They are taken on the graph, before fusion can
// duplicate anything, so that all readers of a value see the same bits. None touches a value that
// hlir/sensitive_values.h names.
#pragma once

#include "hlir/graph.h"

namespace cinn_like {

// Arithmetic on 16-bit floats keeps float32 precision, so this puts a cast after each sensitive
// value that is computed in them. It comes before all other passes.
Graph RoundSensitiveValues(const Graph& graph);

// Turns a*b + c, a*b - c and c - a*b into fused multiply-adds where the product is exact and cannot
// overflow, as of two float16 inputs or with 0.5. Any other would leave its rounding error where
// the graph has 0, as in a*b - a*b, or a number where it has an infinity. It follows Simplify.
Graph FormFusedMultiplyAdds(const Graph& graph);

// Sets Map::approximate on float32 and 16-bit ops that can afford it, after Simplify:
//   - exp and sigmoid, if every path to an output has a 16-bit float on it, and on that condition
//     1/sqrt(x) becomes rsqrt(x);
//   - div and sqrt, if they are rounded to 16 bits before any sum could uncover their error;
//   - tanh, whose error is near a 16-bit rounding, if it is a 16-bit float itself.
// A CPU's rsqrt is 1/sqrt(x) itself, so `on_cpu` every such quotient becomes one op, which fusion
// copies into its readers more readily than two.
Graph ChooseApproximations(const Graph& graph, bool on_cpu = false);

}  // namespace cinn_like
