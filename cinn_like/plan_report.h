// Describes a plan in the model's own names, for `explain` and `--report`.
#pragma once

#include <vector>

#include "cinn_like/kernel_set.h"

namespace cinn_like {

namespace proto {
class Report;
}  // namespace proto

// `steps` is parallel to the plan's launches. All figures are for the typical sizes.
proto::Report ReportPlan(const Graph& graph, const Plan& plan, const std::vector<BuiltStep>& steps,
                         const Target& target);

}  // namespace cinn_like
