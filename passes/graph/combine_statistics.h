// Variance and softmax each reduce a row, then reduce it again around the result. For a row that
// does not fit on chip that is a second trip to memory, which a tuple combiner saves.
#pragma once

#include <functional>

#include "hlir/graph.h"

namespace cinn_like {

// Where `worthwhile` agrees, given the type of x and field 0 of the new reduction, replaces
//   mean(x) and sum((x - mean)^2)   by the two fields of Combiner::kMoments, and
//   max(x) and sum(exp(x - max))    by the two fields of Combiner::kMaxAndExpSum.
// For Numerics::kDefault only. It follows Simplify, whose forms it relies on, and comes before
// FormFusedMultiplyAdds.
Graph CombineStatistics(
    const Graph& graph,
    const std::function<bool(const Type& operand, const op::Reduce&)>& worthwhile);

}  // namespace cinn_like
