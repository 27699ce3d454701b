#include "cinn_like/generate/kernel_set.h"

#include <algorithm>
#include <utility>

#include "cinn_like/generate/fitting.h"
#include "cinn_like/generate/shared_kernels.h"
#include "passes/fusion/plan.h"
#include "passes/group/prepare.h"
#include "proto/program.pb.h"
#include "runtime/jit/jit.h"

namespace cinn_like {

KernelSet::KernelSet(const Graph& graph, const Plan& plan, const Backend& backend,
                     Overwrites overwrites, const CompileOptions& options)
    : graph_(graph),
      backend_(backend),
      options_(options),
      overwrites_(std::move(overwrites)),
      overlapping_launches_(backend.capabilities().overlaps_launches && plan.launches.size() > 1) {
  std::vector<NodeId> stored;
  for (const PlannedLaunch& launch : plan.launches) {
    for (const ScheduledGroup& part : launch) {
      for (const Operand& output : part.group.outputs) stored.push_back(output.node);
    }
  }
  rounded_ = RoundedNodes(graph, stored, options.numerics);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].ChecksIndices()) gathers_.push_back(id);
  }
}

LowerOptions KernelSet::OptionsFor(const PlannedLaunch& launch, bool may_guard) const {
  LowerOptions options{.rounded = rounded_,
                       .gathers = gathers_,
                       .overlaps_previous = overlapping_launches_,
                       .may_guard = may_guard};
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
  backend_.Lower(graph_, launch, options);
}

std::string KernelSet::Text(const PlannedLaunch& launch) const {
  return backend_.Print(
      backend_.Lower(graph_, launch, OptionsFor(launch, /*may_guard=*/true)).kernel);
}

absl::StatusOr<std::vector<BuiltLaunch>> KernelSet::Build(
    const std::vector<const PlannedLaunch*>& launches, bool may_guard) {
  std::vector<BuiltLaunch> built;
  for (const PlannedLaunch* launch : launches) {
    const LowerOptions options = OptionsFor(*launch, may_guard);
    built.push_back(repeated_.FindOrBuild(*launch, options, [&]() -> BuiltLaunch {
      LoweredLaunch lowered = backend_.Lower(graph_, *launch, options);
      const auto code = KernelWith(lowered.kernel.name, backend_.Print(lowered.kernel));
      if (!patterns_.contains(code.get()))
        patterns_[code.get()] = backend_.PrintPattern(lowered.kernel);
      lowered.kernel.instructions = std::vector<kir::Instruction>();
      lowered.kernel.body.clear();
      return {std::move(lowered), code};
    }));
  }
  Share(built);
  proto::Program batch;
  batch.set_target(options_.target.name());
  std::vector<proto::Kernel*> waiting;
  for (const BuiltLaunch& launch : built) {
    if (compiled_.insert(launch.code.get()).second)
      waiting.emplace_back(launch.code.get())->Swap(batch.add_kernels());
  }
  RETURN_IF_ERROR(
      CompileKernels({.cache_dir = options_.cache_dir, .progress = options_.progress}, &batch));
  for (int i = 0; i < batch.kernels_size(); ++i) waiting[i]->Swap(batch.mutable_kernels(i));
  return built;
}

void KernelSet::Share(std::vector<BuiltLaunch>& built) {
  // For each distinct kernel.
  std::vector<std::optional<KernelPattern>> patterns;
  std::vector<std::vector<BuiltLaunch*>> launches;
  absl::flat_hash_map<const proto::Kernel*, size_t> numbers;
  for (BuiltLaunch& launch : built) {
    const auto [number, is_new] = numbers.try_emplace(launch.code.get(), launches.size());
    if (is_new) {
      patterns.push_back(patterns_.at(launch.code.get()));
      launches.emplace_back();
    }
    launches[number->second].push_back(&launch);
  }
  for (const auto& [text, users] : ShareKernels(patterns, backend_)) {
    const auto code = KernelWith(launches[users[0].number][0]->code->name(), text);
    for (const auto& [number, constants] : users) {
      for (BuiltLaunch* launch : launches[number]) {
        launch->code = code;
        launch->constants = constants;
      }
    }
  }
}

std::shared_ptr<proto::Kernel> KernelSet::KernelWith(const std::string& name,
                                                     const std::string& text) {
  std::shared_ptr<proto::Kernel>& kernel = by_text_[text];
  if (kernel == nullptr) {
    kernel = std::make_shared<proto::Kernel>();
    kernel->set_name(name);
    kernel->set_source(absl::StrCat(backend_.Prelude(), "\n", text));
  }
  return kernel;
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
    std::erase_if(unsettled, [&](Fitting* fitting) { return !fitting->MoveOn(backend_); });
  }
  std::vector<BuiltLaunch> best;
  for (const Fitting& fitting : fittings) {
    if (!fitting.best()) return NoScheduleFor(fitting.trial());
    best.push_back(*fitting.best());
  }
  return best;
}

absl::StatusOr<std::vector<BuiltStep>> KernelSet::BuildGuarded(Plan& plan) {
  std::vector<std::vector<PlannedLaunch>> others;
  std::vector<PlannedLaunch*> all;
  for (PlannedLaunch& launch : plan.launches) {
    auto variants = StandInsFor(launch, backend_);
    if (!variants) return NoScheduleFor(launch);
    all.push_back(&launch);
    for (PlannedLaunch& variant : others.emplace_back(*std::move(variants)))
      all.push_back(&variant);
  }
  ASSIGN_OR_RETURN(std::vector<BuiltLaunch> built, BuildFitting(all, /*may_guard=*/true));
  std::vector<BuiltStep> steps;
  auto next = std::make_move_iterator(built.begin());
  for (const std::vector<PlannedLaunch>& variants : others) {
    const auto first = std::exchange(next, next + std::ssize(variants) + 1);
    steps.emplace_back(first, next);
  }
  return steps;
}

absl::Status KernelSet::AddVariantsForAnySize(const Plan& plan, std::vector<BuiltStep>& steps) {
  std::map<size_t, PlannedLaunch> variants;
  std::vector<PlannedLaunch*> all;
  for (size_t i = 0; i < steps.size(); ++i) {
    if (steps[i].back().lowered.kernel.conditions.empty()) continue;
    all.push_back(&(variants[i] = ForAnySize(plan.launches[i], backend_)));
  }
  ASSIGN_OR_RETURN(std::vector<BuiltLaunch> built, BuildFitting(all, /*may_guard=*/false));
  auto next = built.begin();
  for (const auto& [step, variant] : variants) steps[step].push_back(std::move(*next++));
  return absl::OkStatus();
}

absl::Status KernelSet::NoScheduleFor(const PlannedLaunch& launch) const {
  return absl::InternalError(absl::StrCat("no schedule of '", graph_[launch[0].group.anchor].name,
                                          "' fits ", options_.target.name()));
}

bool KernelSet::Fits(const BuiltLaunch& launch) const {
  return backend_.Fits(launch.lowered.kernel, launch.code->registers());
}

}  // namespace cinn_like
