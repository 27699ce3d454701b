// Rewrites a graph's symbols into ones that the planner can work with.
#pragma once

#include <optional>

#include "hlir/expr_sizes.h"
#include "hlir/graph.h"

namespace cinn_like {

// The same nodes with other sizes. Fails if those make one ill formed.
absl::StatusOr<Graph> WithSizes(const Graph& graph, ExprRewriter& rewrite);

// What a dimension is planned for if its hint is 0.
inline constexpr int64_t kPlanningExtent = 128;

// Narrows each symbol that has no hint to one that has, and writes one with a divisor as a multiple
// of another, where the algebra sees it best. ForHost gives back the model's own. Returns nothing
// if there is no such symbol.
std::optional<Graph> WithPlanningSizes(const Graph& graph);

}  // namespace cinn_like
