// Some groups of a plan as a graph of their own, with the tensors that they got in a run.
#pragma once

#include <map>
#include <vector>

#include "cinn_like/compile.h"
#include "hlir/tensor.h"

namespace cinn_like::cli {

using TensorsByNode = std::map<NodeId, Tensor>;

struct Excerpt {
  Graph graph;
  NamedTensors inputs;
  // The node of the whole graph that each output is.
  std::vector<NodeId> stores;
};

// The groups are independent. `given` has all that they load, but for constants, which stay such.
// `rounded` is from RoundedNodes: what the whole plan rounds, the excerpt rounds too.
Excerpt MakeExcerpt(const Graph& graph, absl::Span<const ScheduledGroup> parts,
                    const std::vector<bool>& rounded, const TensorsByNode& given);

}  // namespace cinn_like::cli
