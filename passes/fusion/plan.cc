#include "passes/fusion/plan.h"

namespace cinn_like {

Plan PlanFusion(const Graph& graph, const Backend& backend, const Restraints& restraints) {
  const Policy policy{backend, restraints};
  Plan plan;
  plan.launches = PackGroups(MergeGroups(graph, FuseOps(graph, policy), policy, plan.cuts), policy);
  plan.launches = SequenceLaunches(std::move(plan.launches), policy);
  backend.FitToPlan(graph, plan.launches);
  return plan;
}

}  // namespace cinn_like
