// Finds the temporary tensors that can be written over one that their launch reads.
#pragma once

#include "absl/container/flat_hash_map.h"
#include "passes/fusion/plan.h"

namespace cinn_like {

// For each such tensor, the one whose memory it takes. That one is not needed after this launch,
// and each of its elements is read only by the thread that then overwrites it, whatever the
// schedule and the sizes.
using Overwrites = absl::flat_hash_map<NodeId, NodeId>;
Overwrites FindOverwrites(const Graph& graph, const Plan& plan);

}  // namespace cinn_like
