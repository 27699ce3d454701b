// Tells the compiler more about a graph's open dimensions.
#pragma once

#include <map>
#include <string>

#include "cinn_like/options/settings.h"
#include "hlir/graph.h"

namespace cinn_like {

// The same graph, whose dimensions have the given ranges as well as their own. Fails if one is not
// open, or is left with no size.
absl::StatusOr<Graph> NarrowDimensions(const Graph& graph,
                                       const std::map<std::string, OpenDimension>& given);

}  // namespace cinn_like
