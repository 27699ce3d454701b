#include "cinn_like/generate/kernel_set.h"

#include <algorithm>
#include <utility>

#include "cinn_like/generate/fitting.h"
#include "hlir/cancellation.h"
#include "passes/cpu/print/print_cpp.h"
#include "passes/cuda/print/print_cuda.h"
#include "passes/cuda/rows/grid.h"
#include "passes/cuda/variants.h"
#include "passes/group/prepare.h"
#include "proto/program.pb.h"
#include "runtime/jit/jit.h"

namespace cinn_like {

namespace {

std::string Print(const kir::Kernel& kernel, const Target& target) {
  return target.cpu ? PrintCpp(kernel) : PrintCuda(kernel);
}

std::string PreludeFor(const Target& target) {
  return target.cpu ? CpuPrelude(target.cpu->lanes) : std::string(DevicePrelude());
}

}  // namespace

KernelSet::KernelSet(const Graph& graph, const Plan& plan, const CompileOptions& options)
    : graph_(graph),
      options_(options),
      overwrites_(FindOverwrites(graph, plan, WishesFor(graph, options.in_place).value())),
      overlapping_launches_(options.target.arch >= 90 && plan.launches.size() > 1) {
  std::vector<NodeId> stored;
  for (const PlannedLaunch& launch : plan.launches) {
    for (const ScheduledGroup& part : launch) {
      for (const Operand& output : part.group.outputs) stored.push_back(output.node);
    }
  }
  rounded_ = RoundedNodes(graph, stored, options.numerics);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].Is<op::Gather>()) gathers_.push_back(id);
  }
}

LowerOptions KernelSet::OptionsFor(const PlannedLaunch& launch, bool may_guard) const {
  LowerOptions options{.rounded = rounded_,
                       .gathers = gathers_,
                       .sms = UsableSms(options_.target),
                       .overlaps_previous = overlapping_launches_,
                       .may_guard = may_guard,
                       .cpu = options_.target.cpu};
  for (const ScheduledGroup& part : launch) {
    for (const Operand& output : part.group.outputs) {
      if (const auto found = overwrites_.find(output.node); found != overwrites_.end())
        options.in_place.insert(options.in_place.end(), {found->first, found->second});
    }
  }
  return options;
}

void KernelSet::Replay(const PlannedLaunch& launch,
                       decltype(LowerOptions::after_pass) after_pass) const {
  LowerOptions options = OptionsFor(launch, /*may_guard=*/true);
  options.after_pass = std::move(after_pass);
  Lower(graph_, launch, options);
}

std::string KernelSet::Text(const PlannedLaunch& launch) const {
  return Print(Lower(graph_, launch, OptionsFor(launch, /*may_guard=*/true)).kernel,
               options_.target);
}

absl::StatusOr<std::vector<BuiltLaunch>> KernelSet::Build(
    const std::vector<const PlannedLaunch*>& launches, bool may_guard) {
  std::vector<BuiltLaunch> built;
  proto::Program batch;
  batch.set_target(options_.target.name());
  std::vector<proto::Kernel*> waiting;
  for (const PlannedLaunch* launch : launches) {
    Checkpoint();
    LoweredLaunch lowered = Lower(graph_, *launch, OptionsFor(*launch, may_guard));
    const std::string text = Print(lowered.kernel, options_.target);
    lowered.kernel.instructions = std::vector<kir::Instruction>();
    lowered.kernel.body.clear();
    std::shared_ptr<proto::Kernel>& code = by_text_[text];
    if (code == nullptr) {
      code = std::make_shared<proto::Kernel>();
      waiting.push_back(code.get());
      proto::Kernel& kernel = *batch.add_kernels();
      kernel.set_name(lowered.kernel.name);
      kernel.set_source(absl::StrCat(PreludeFor(options_.target), "\n", text));
    }
    built.push_back({std::move(lowered), code});
  }
  RETURN_IF_ERROR(
      CompileKernels({.cache_dir = options_.cache_dir, .progress = options_.progress}, &batch));
  for (int i = 0; i < batch.kernels_size(); ++i) waiting[i]->Swap(batch.mutable_kernels(i));
  return built;
}

absl::StatusOr<std::vector<BuiltLaunch>> KernelSet::BuildFitting(
    const std::vector<PlannedLaunch*>& launches, bool may_guard) {
  std::vector<Fitting> fittings(launches.begin(), launches.end());
  std::vector<Fitting*> unsettled;
  unsettled.reserve(fittings.size());
  for (Fitting& fitting : fittings) unsettled.push_back(&fitting);
  // Each round is one batch for the compiler's threads.
  while (!unsettled.empty()) {
    std::vector<const PlannedLaunch*> trials;
    trials.reserve(unsettled.size());
    for (const Fitting* fitting : unsettled) trials.push_back(&fitting->trial());
    ASSIGN_OR_RETURN(const std::vector<BuiltLaunch> built, Build(trials, may_guard));
    for (size_t i = 0; i < built.size(); ++i) {
      if (Fits(built[i])) unsettled[i]->Offer(built[i]);
    }
    std::erase_if(unsettled, [](Fitting* fitting) { return !fitting->MoveOn(); });
  }
  std::vector<BuiltLaunch> best;
  for (const Fitting& fitting : fittings) {
    if (!fitting.best()) return NoScheduleFor(fitting.trial());
    best.push_back(*fitting.best());
  }
  return best;
}

absl::StatusOr<std::vector<BuiltStep>> KernelSet::BuildSteps(Plan& plan) {
  std::vector<BuiltStep> steps(plan.launches.size());
  // The variants that wait to be built, and the step of each.
  std::vector<PlannedLaunch*> waiting;
  std::vector<size_t> owners;
  const auto wait = [&](size_t step, PlannedLaunch& variant) {
    owners.push_back(step);
    waiting.push_back(&variant);
  };
  const auto build = [&](bool may_guard) -> absl::Status {
    ASSIGN_OR_RETURN(std::vector<BuiltLaunch> built,
                     BuildFitting(std::exchange(waiting, {}), may_guard));
    for (size_t i = 0; i < built.size(); ++i) steps[owners[i]].push_back(std::move(built[i]));
    owners.clear();
    return absl::OkStatus();
  };

  std::vector<std::vector<PlannedLaunch>> others(steps.size());
  for (size_t i = 0; i < steps.size(); ++i) {
    auto variants = LessGuarded(plan.launches[i], options_.target);
    if (!variants) return NoScheduleFor(plan.launches[i]);
    others[i] = *std::move(variants);
    wait(i, plan.launches[i]);
    for (PlannedLaunch& variant : others[i]) wait(i, variant);
  }
  RETURN_IF_ERROR(build(/*may_guard=*/true));

  // Only lowering tells whether 32-bit indices needed a guard.
  for (size_t i = 0; i < steps.size(); ++i) {
    if (steps[i].back().lowered.kernel.conditions.empty()) continue;
    others[i] = {
        ForAnySize(others[i].empty() ? plan.launches[i] : others[i].back(), options_.target)};
    wait(i, others[i][0]);
  }
  RETURN_IF_ERROR(build(/*may_guard=*/false));
  return steps;
}

absl::Status KernelSet::NoScheduleFor(const PlannedLaunch& launch) const {
  return absl::InternalError(absl::StrCat("no schedule of '", graph_[launch[0].group.anchor].name,
                                          "' fits ", options_.target.name()));
}

bool KernelSet::Fits(const BuiltLaunch& launch) const {
  if (options_.target.cpu) return true;
  const kir::Kernel& kernel = launch.lowered.kernel;
  // A cooperative grid counts on this many blocks for each SM, however few the card has.
  const int needed = kernel.cooperative ? std::max(kernel.blocks_per_sm, 1) : 1;
  return ResidentBlocks(launch, options_.target) >= needed;
}

int ResidentBlocks(const BuiltLaunch& launch, const Target& target) {
  const kir::Kernel& kernel = launch.lowered.kernel;
  return target.ResidentBlocks(kernel.threads, launch.code->registers(), kernel.shared_bytes);
}

}  // namespace cinn_like
