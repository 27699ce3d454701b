// Changes the sizes that the ops of a graph hold.
#pragma once

#include "absl/functional/function_ref.h"
#include "hlir/graph.h"

namespace cinn_like {

void ForEachSize(Op& op, absl::FunctionRef<void(Expr&)> visit);

// The same nodes with other sizes. Fails, and names the node, if those make one ill formed.
absl::StatusOr<Graph> WithSizes(const Graph& graph, absl::FunctionRef<Expr(Expr)> change);

}  // namespace cinn_like
