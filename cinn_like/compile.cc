#include "cinn_like/compile.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "cinn_like/compile_flow.h"
#include "cinn_like/generate/assemble.h"
#include "cinn_like/generate/kernel_set.h"
#include "cinn_like/generate/tune.h"
#include "cinn_like/options/given_schedules.h"
#include "cinn_like/options/kept_tensors.h"
#include "cinn_like/report/ir_dump.h"
#include "cinn_like/report/plan_report.h"
#include "hlir/structure.h"
#include "runtime/program/program.h"

namespace cinn_like {
namespace {

// Adds the limits within which the kernels' indices fit 64 bits.
std::vector<SizeLimit> WithIndexLimits(std::vector<SizeLimit> limits, const Graph& graph,
                                       const Plan& plan, const std::vector<BuiltStep>& steps) {
  absl::flat_hash_set<Expr> seen;
  for (size_t i = 0; i < steps.size(); ++i) {
    const std::string& node = graph[plan.launches[i].front().group.anchor].name;
    for (const BuiltLaunch& variant : steps[i]) {
      for (Expr slack : variant.lowered.kernel.index_slacks) {
        if (seen.insert(slack).second) limits.push_back({node, ForHost(slack)});
      }
    }
  }
  return limits;
}

}  // namespace

absl::Status RequireSizes(const Graph& graph) {
  const bool has_steps = graph.notes().structure != nullptr;
  for (const Node& node : graph.nodes()) {
    // Its steps give the other sizes.
    if (const auto* input = node.As<op::Parameter>();
        has_steps && (input == nullptr || IsInnerName(input->name)))
      continue;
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

std::unique_ptr<Backend> BackendFor(const CompileOptions& options) {
  // A library would not round between the steps of an epilogue.
  return BackendFor(options.target,
                    options.numerics == Numerics::kStrict ? Libraries::kUnused : options.libraries);
}

absl::StatusOr<PlannedGraph> OptimizeAndPlan(const Graph& graph, const CompileOptions& options) {
  RETURN_IF_ERROR(Verify(graph));
  RETURN_IF_ERROR(Within("--in_place", InPlaceRequests(graph, options.in_place).status()));
  const Controls& controls = options.controls;
  IrDump dump(controls.dump_ir);
  dump.AfterPass("Read", graph);
  Restraints restraints = controls.RestraintsFor(options.numerics);
  PlannedGraph planned;
  const auto after_pass = [&](absl::string_view pass, const Graph& now) {
    dump.AfterPass(pass, now);
    if (!planned.essential.empty()) return;
    for (const Node& node : now.nodes()) {
      if (IsComputed(node)) planned.essential.insert(node.name);
    }
  };
  // The passes would not see what depends on what across a kept tensor.
  InPlaceNames in_place = controls.keep.empty() ? options.in_place : InPlaceNames();
  const auto optimize = [&](const Graph& given) {
    return Optimize(given, options.numerics, options.target, controls, after_pass, &in_place);
  };
  ASSIGN_OR_RETURN(planned.graph,
                   OptimizeAroundKept(graph, controls.keep, optimize, restraints.kept));

  const std::unique_ptr<Backend> backend = BackendFor(options);
  for (const Node& node : planned.graph.nodes()) {
    if (const auto* dot = node.As<op::Dot>();
        dot != nullptr && !backend->capabilities().packings[dot->packing])
      return BadInput("'", node.name, "': ", options.target.name(), " has no dot with the packing ",
                      kPackings[dot->packing].name);
  }
  planned.plan = PlanFusion(planned.graph, *backend, restraints);
  planned.plan.in_place = InPlaceRequests(planned.graph, in_place).value();
  RETURN_IF_ERROR(ImposeSchedules(planned.graph, controls.schedules, *backend, planned.plan));
  dump.Fusion(planned.graph, {*backend, restraints}, planned.plan);
  RETURN_IF_ERROR(dump.status());
  return planned;
}

absl::StatusOr<Program> Generate(const Graph& optimized, Plan& plan, const CompileOptions& options,
                                 const std::vector<SizeLimit>& limits) {
  const std::unique_ptr<Backend> backend = BackendFor(options);
  // Which tensors are written over others.
  const Overwrites overwrites = FindOverwrites(optimized, plan);
  // It lowers, prints and compiles each distinct launch, and moves on from schedules that
  // disappoint.
  KernelSet kernels(optimized, plan, *backend, overwrites, options);
  if (options.tune) RETURN_IF_ERROR(Tune(optimized, kernels, options, plan));
  ASSIGN_OR_RETURN(std::vector<BuiltStep> steps, kernels.BuildGuarded(plan));
  RETURN_IF_ERROR(kernels.AddVariantsForAnySize(plan, steps));
  RETURN_IF_ERROR(IrDump(options.controls.dump_ir).Kernels(plan, steps, kernels));
  // The launches become steps, and their temporary tensors slices of one arena.
  ASSIGN_OR_RETURN(Program program,
                   Assemble(optimized, steps, kernels,
                            WithIndexLimits(limits, optimized, plan, steps), options.target));
  auto report = ReportPlan(optimized, plan, steps, options.target);
  report.MergeFrom(program.code.report());
  *program.code.mutable_report() = std::move(report);
  return program;
}

absl::StatusOr<Program> Compile(const Graph& graph, const CompileOptions& options) {
  if (graph.notes().structure != nullptr) return CompileFlow(graph, options);
  ASSIGN_OR_RETURN(PlannedGraph planned, OptimizeAndPlan(graph, options));
  ASSIGN_OR_RETURN(Program program,
                   Generate(planned.graph, planned.plan, options, SizeLimitsOf(graph)));
  WriteModelNotes(graph.notes(), program.code);
  ReportVanishedNodes(graph, planned, *program.code.mutable_report());
  return program;
}

}  // namespace cinn_like
