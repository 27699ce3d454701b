// Lowers, prints and compiles the launches of one plan, each distinct kernel once.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "cinn_like/compile.h"
#include "cinn_like/generate/repeated_launches.h"
#include "passes/kernel/kernel_pattern.h"
#include "passes/lower.h"
#include "passes/memory/in_place.h"

namespace cinn_like {

// The variants of one launch. The first is for the typical sizes, and the last has no conditions.
using BuiltStep = std::vector<BuiltLaunch>;

class KernelSet {
 public:
  KernelSet(const Graph& graph, const Plan& plan, const Backend& backend, Overwrites overwrites,
            const CompileOptions& options);

  // The kernel's own text under its first schedules, without compiling it.
  std::string Text(const PlannedLaunch& launch) const;
  // Lowers it again for `after_pass` to see.
  void Replay(const PlannedLaunch& launch, decltype(LowerOptions::after_pass) after_pass) const;
  // Builds each launch with its first schedules.
  absl::StatusOr<std::vector<BuiltLaunch>> Build(const std::vector<const PlannedLaunch*>& launches,
                                                 bool may_guard = true);
  // Builds each launch and its StandInsFor variants, and leaves the plan with the schedules of each
  // first variant in front.
  absl::StatusOr<std::vector<BuiltStep>> BuildGuarded(Plan& plan);
  // Completes the steps whose last variant has 32-bit indices only up to some size.
  absl::Status AddVariantsForAnySize(const Plan& plan, std::vector<BuiltStep>& steps);

  // Whether the GPU can run it: estimates of registers and shared memory may have been too low.
  bool Fits(const BuiltLaunch& launch) const;
  // In the order of their fault numbers.
  const std::vector<NodeId>& gathers() const { return gathers_; }

  const Overwrites& overwrites() const { return overwrites_; }

 private:
  LowerOptions OptionsFor(const PlannedLaunch& launch, bool may_guard) const;
  std::shared_ptr<proto::Kernel> KernelWith(const std::string& name, const std::string& text);
  // Gives one kernel to those that differ only in their sizes. Earlier batches have no say, so a
  // program is the same whether or not tuning has just compiled some of its launches.
  void Share(std::vector<BuiltLaunch>& built);
  // Builds the launches, moving each on to other schedules where the compiled kernel disappoints.
  absl::StatusOr<std::vector<BuiltLaunch>> BuildFitting(const std::vector<PlannedLaunch*>& launches,
                                                        bool may_guard);
  absl::Status NoScheduleFor(const PlannedLaunch& launch) const;

  const Graph& graph_;
  const Backend& backend_;
  const CompileOptions& options_;
  std::vector<bool> rounded_;
  std::vector<NodeId> gathers_;
  Overwrites overwrites_;
  bool overlapping_launches_;
  RepeatedLaunches repeated_{graph_};
  absl::flat_hash_map<std::string, std::shared_ptr<proto::Kernel>> by_text_;
  absl::flat_hash_map<const proto::Kernel*, std::optional<KernelPattern>> patterns_;
  // A kernel is not compiled while a shared one runs in its place.
  absl::flat_hash_set<const proto::Kernel*> compiled_;
};

}  // namespace cinn_like
