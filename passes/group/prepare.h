// The last graph pass: it gives fusion a graph in which every store is of a computed node.
#pragma once

#include <vector>

#include "hlir/graph.h"

namespace cinn_like {

// What a dimension is planned for if its hint is 0.
inline constexpr int64_t kPlanningExtent = 128;

// The most views that follow each other after PrepareForFusion.
inline constexpr int kMaxStackedViews = 16;

// Adds a copy for each output that has no storage of its own, such as a view, an input or another
// output. It also adds one where a chain of views would pass kMaxStackedViews or kViewIndexBudget,
// which lets a kernel end there. Takes a simplified graph, and gives each symbol a typical size.
//
// A scatter's result lies in the memory of its data. So the data gets a copy too, unless nothing
// else needs it and it is computed, or is an input that `in_place` gives to the updated output.
Graph PrepareForFusion(const Graph& simplified, const InPlaceNames& in_place = {});

// For each node, whether a scatter writes into it once its other readers are done. Those must not
// be computed again later.
std::vector<bool> OverwrittenNodes(const Graph& graph);

// For each node, whether its readers must see it rounded to its 16-bit type. One value has one
// result, so what is stored anywhere is rounded everywhere. That reaches back through views, and
// through a maximum or minimum, which must still equal the element that it came from.
std::vector<bool> RoundedNodes(const Graph& graph, const std::vector<NodeId>& stored,
                               Numerics numerics);

}  // namespace cinn_like
