#include "cinn_like/compile.h"

#include <algorithm>

#include "cinn_like/assemble.h"
#include "cinn_like/kernel_set.h"
#include "cinn_like/plan_report.h"
#include "cinn_like/tune.h"
#include "passes/graph/combine_statistics.h"
#include "passes/graph/relax_numerics.h"
#include "passes/graph/simplify.h"
#include "passes/group/prepare.h"
#include "runtime/program.h"

namespace cinn_like {
namespace {

// A shorter row stays in one block's registers, where a second pass costs less than a tuple does.
constexpr int64_t kShortestCombinedRow = 16384;

bool IsLongRow(const Type& operand, const op::Reduce& reduce) {
  int64_t length = 1;
  for (int axis : reduce.axes) length *= operand.shape[axis].value();
  return length > kShortestCombinedRow;
}

}  // namespace

absl::Status RequireSizes(const Graph& graph) {
  for (const Node& node : graph.nodes()) {
    for (int axis = 0; axis < node.type.rank(); ++axis) {
      if (node.type.shape[axis].is_constant()) continue;
      return BadInput("'", node.name, "' is ", node.type.ToString(), ", and axis ", axis,
                      " has no size: give it one with --dims=NAME=SIZE, or by --inputs");
    }
    if (const auto* iota = node.As<op::Iota>(); iota != nullptr && !iota->start.is_constant()) {
      return BadInput("'", node.name, "' needs the value of ", iota->start.ToString(),
                      ": give it with --dims=NAME=SIZE");
    }
    if (const auto* view = node.As<op::View>(); view != nullptr && !StaticShape(view->starts)) {
      return BadInput("'", node.name, "' starts at ", ToString(view->starts),
                      ": give that with --dims=NAME=SIZE");
    }
  }
  return absl::OkStatus();
}

Graph Optimize(const Graph& graph, Numerics numerics) {
  Graph optimized = Simplify(graph, numerics);
  if (numerics == Numerics::kDefault) {
    optimized = CombineStatistics(optimized, IsLongRow);
    optimized = FormFusedMultiplyAdds(optimized);
    optimized = ChooseApproximations(optimized);
  }
  return PrepareForFusion(optimized);
}

absl::StatusOr<Program> Generate(const Graph& optimized, Plan& plan,
                                 const CompileOptions& options) {
  KernelSet kernels(optimized, plan, options);
  if (options.tune) RETURN_IF_ERROR(Tune(optimized, kernels, options, plan));
  ASSIGN_OR_RETURN(const std::vector<BuiltLaunch> launches, kernels.BuildFitting(plan));
  Program program = Assemble(optimized, launches, kernels.gathers(), options.target);
  *program.code.mutable_report() = ReportPlan(optimized, plan, launches, options.target);
  return program;
}

absl::StatusOr<Program> Compile(const Graph& graph, const CompileOptions& options) {
  RETURN_IF_ERROR(Verify(graph));
  RETURN_IF_ERROR(RequireSizes(graph));
  const Graph optimized = Optimize(graph, options.numerics);
  Plan plan = PlanFusion(optimized, options.target);
  return Generate(optimized, plan, options);
}

}  // namespace cinn_like
