// Branches, loops, computed sizes and calls in the graph format.
#pragma once

#include "hlir/readers/graph/graph_call.h"

namespace cinn_like {

Values MakeIf(const GraphCall& call);
Values MakeLoop(const GraphCall& call);
Value MakeSize(const GraphCall& call);
Values MakeCall(const GraphCall& call);
Value MakeDraw(const GraphCall& call);

}  // namespace cinn_like
