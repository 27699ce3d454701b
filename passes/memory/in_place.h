// Finds the tensors that can be written over another: temporaries, and outputs on request.
#pragma once

#include <map>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "passes/fusion/plan.h"

namespace cinn_like {

// For each such tensor, the one whose memory it takes. That one is not needed after this launch,
// and each of its elements is read only by the thread that then overwrites it, whatever the
// schedule and the sizes.
using Overwrites = absl::flat_hash_map<NodeId, NodeId>;

// The nodes of outputs and of the inputs that they might overwrite, from their names.
absl::StatusOr<Overwrites> InPlaceRequests(const Graph& graph,
                                           const std::map<std::string, std::string>& names);

// An output overwrites nothing but its input in `requests`, and not even that if a run can fail.
Overwrites FindOverwrites(const Graph& graph, const Plan& plan, const Overwrites& requests = {});

}  // namespace cinn_like
