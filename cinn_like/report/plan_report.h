// Describes a plan in the model's own names, for `explain` and `--report`.
#pragma once

#include <vector>

#include "cinn_like/generate/kernel_set.h"

namespace cinn_like {

namespace proto {
class Report;
}  // namespace proto

// `steps` is parallel to the plan's launches. All figures are for the typical sizes.
proto::Report ReportPlan(const Graph& graph, const Plan& plan, const std::vector<BuiltStep>& steps,
                         const Target& target);
// The part of that for the groups, their tensors and the cuts between them.
void ReportGroups(const Graph& graph, const Plan& plan, proto::Report& report);
// Accounts for the model's nodes that have no op of their own in the plan. One that a pass merged
// into another op joins that op's groups, and the rest are listed as removed.
void ReportVanishedNodes(const Graph& model, const PlannedGraph& planned, proto::Report& report);

// What the user knows a node by.
inline std::string NameOf(const Node& node) {
  return node.name.empty() ? OpName(node.op) : node.name;
}

}  // namespace cinn_like
