// Finds the tensors that can be written over another: temporaries, and outputs on request.
#pragma once

#include "absl/container/flat_hash_map.h"
#include "passes/fusion/plan.h"

namespace cinn_like {

// For each such tensor, the one whose memory it takes. That one is not needed after this launch,
// and each of its elements is read only by the thread that then overwrites it, whatever the
// schedule and the sizes. Or else it is a scatter, which always takes the memory of its data.
using Overwrites = absl::flat_hash_map<NodeId, NodeId>;

// The nodes of outputs and of the inputs that they might overwrite, from their names.
absl::StatusOr<Overwrites> InPlaceRequests(const Graph& graph, const InPlaceNames& names);

// An output overwrites nothing but its input in the plan's `in_place`.
Overwrites FindOverwrites(const Graph& graph, const Plan& plan);

}  // namespace cinn_like
