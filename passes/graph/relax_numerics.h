// The liberties that Numerics::kDefault takes. They are taken on the graph, before fusion can
// duplicate anything, so that all readers of a value see the same bits. Both follow Simplify.
#pragma once

#include "hlir/graph.h"

namespace cinn_like {

// Turns a*b + c, a*b - c and c - a*b into fused multiply-adds. A product that has another reader or
// is an output is left alone: it would be rounded for one reader and not for the other.
Graph FormFusedMultiplyAdds(const Graph& graph);

// Sets Map::approximate on float32 and 16-bit ops that can afford it:
//   - exp, sigmoid, sqrt and div, if every path to an output has a 16-bit float on it;
//   - tanh, whose error is near a 16-bit rounding, if it is a 16-bit float itself;
//   - div by a broadcast of a value that is not constant.
// A value stays exact if it reaches a step, such as floor, a comparison or a cast to an integer,
// before a `round` or a cast to a 16-bit float: 6/3 must not be 1.9999999 in front of a floor.
Graph ChooseApproximations(const Graph& graph);

}  // namespace cinn_like
