// The clean-up that every graph gets before fusion.
#pragma once

#include "hlir/graph.h"

namespace cinn_like {

// Applies the rules of rules.h, merges common subexpressions and removes dead code, in linear time.
// Under Numerics::kDefault, pow(x, 3) also becomes x*x*x unless it is sensitive.
// The result has the same inputs and outputs. In it:
//   - no node has an empty operand, and an empty output is an empty constant;
//   - a tensor of one repeated constant is a scalar constant, or a view of one;
//   - a view's axes of size 1 are View::kRepeat, and no reshape only adds or drops such axes;
//   - no concat has more than kMaxConcatOperands operands;
//   - there are no copies, so an output may be a parameter, a constant or another output's node.
Graph Simplify(const Graph& graph, Numerics numerics);

}  // namespace cinn_like
