// What a graph asks of its open sizes. InferType passes a bound that it cannot disprove, so a
// program must check those before it runs.
#pragma once

#include <vector>

#include "hlir/graph.h"

namespace cinn_like {

// The graph is well formed where `slack` is not negative, and where `unless_empty` is 0.
struct SizeLimit {
  Expr slack;
  Expr unless_empty = 1;

  bool operator==(const SizeLimit&) const = default;
};

// Those that are not proved, each once. Take them from the model as it was read: simplifying may
// drop an op and keep what relied on it.
std::vector<SizeLimit> SizeLimitsOf(const Graph& graph);

}  // namespace cinn_like
