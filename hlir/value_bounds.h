// Bounds on the elements of each node that follow from the ops alone, whatever the inputs are.
#pragma once

#include <limits>
#include <vector>

#include "hlir/graph.h"

namespace cinn_like {

// Every element but a NaN lies in [low, high]. Rounding cannot carry a value past 0, 1 or -1, so
// those bounds hold exactly, and others to within a rounding. A -0 counts as 0, so the -inf of a
// division by it may lie outside them too.
struct Bounds {
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();

  bool Is(double value) const { return low == value && high == value; }
  bool Within(Bounds outer) const { return low >= outer.low && high <= outer.high; }
  // Whether all elements are one and the same whole number.
  bool IsWholeNumber() const;
};

std::vector<Bounds> ValueBounds(const Graph& graph);

// The value beneath any casts between floats.
NodeId BeneathFloatCasts(const Graph& graph, NodeId id);

}  // namespace cinn_like
