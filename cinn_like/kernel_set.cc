#include "cinn_like/kernel_set.h"

#include <algorithm>
#include <utility>

#include "passes/codegen/print_cuda.h"
#include "passes/group/prepare.h"
#include "proto/program.pb.h"
#include "runtime/jit.h"

namespace cinn_like {
namespace {

// A kernel that spills is run as it is once this many other schedules have spilled too, or if the
// next is estimated to be this many times slower.
constexpr int kMostRetriesForSpills = 4;
constexpr double kSpillPenalty = 2;

// Left to itself, ptxas may spill a little to fit more blocks on an SM. This tells it not to.
bool FreeTheRegisters(PlannedLaunch& launch) {
  int& blocks_per_sm = launch.front().schedules.front().schedule.blocks_per_sm;
  return std::exchange(blocks_per_sm, std::max(blocks_per_sm, 1)) == 0;
}

// Drops the first schedule of the part that needs the most registers and has another.
bool TakeNextSchedule(PlannedLaunch& launch) {
  ScheduledGroup* hungriest = nullptr;
  const auto registers = [](const ScheduledGroup& part) {
    return part.schedules.front().estimate.registers;
  };
  for (ScheduledGroup& part : launch) {
    if (part.schedules.size() > 1 &&
        (hungriest == nullptr || registers(part) > registers(*hungriest)))
      hungriest = &part;
  }
  if (hungriest != nullptr) hungriest->schedules.erase(hungriest->schedules.begin());
  return hungriest != nullptr;
}

}  // namespace

KernelSet::KernelSet(const Graph& graph, const Plan& plan, const CompileOptions& options)
    : graph_(graph),
      options_(options),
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

std::string KernelSet::Text(const PlannedLaunch& launch) const {
  return PrintCuda(Lower(graph_, launch, {rounded_, gathers_, overlapping_launches_}).kernel);
}

absl::StatusOr<std::vector<BuiltLaunch>> KernelSet::Build(
    const std::vector<const PlannedLaunch*>& launches) {
  std::vector<BuiltLaunch> built;
  proto::Program batch;
  batch.set_target(options_.target.name());
  std::vector<proto::Kernel*> waiting;
  for (const PlannedLaunch* launch : launches) {
    LoweredLaunch lowered = Lower(graph_, *launch, {rounded_, gathers_, overlapping_launches_});
    const std::string text = PrintCuda(lowered.kernel);
    lowered.kernel.instructions = std::vector<kir::Instruction>();
    lowered.kernel.body.clear();
    std::shared_ptr<proto::Kernel>& code = by_text_[text];
    if (code == nullptr) {
      code = std::make_shared<proto::Kernel>();
      waiting.push_back(code.get());
      proto::Kernel& kernel = *batch.add_kernels();
      kernel.set_name(lowered.kernel.name);
      kernel.set_source(absl::StrCat(DevicePrelude(), "\n", text));
    }
    built.push_back({std::move(lowered), code});
  }
  RETURN_IF_ERROR(CompileKernels({.cache_dir = options_.cache_dir}, &batch));
  for (int i = 0; i < batch.kernels_size(); ++i) waiting[i]->Swap(batch.mutable_kernels(i));
  return built;
}

absl::StatusOr<std::vector<BuiltLaunch>> KernelSet::BuildFitting(Plan& plan) {
  std::vector<BuiltLaunch> best(plan.launches.size());
  std::vector<std::pair<size_t, PlannedLaunch>> trials;
  for (size_t i = 0; i < plan.launches.size(); ++i) trials.emplace_back(i, plan.launches[i]);
  for (int round = 0; !trials.empty(); ++round) {
    std::vector<const PlannedLaunch*> launches;
    launches.reserve(trials.size());
    for (const auto& [i, launch] : trials) launches.push_back(&launch);
    ASSIGN_OR_RETURN(std::vector<BuiltLaunch> built, Build(launches));
    std::vector<std::pair<size_t, PlannedLaunch>> again;
    for (size_t trial = 0; trial < trials.size(); ++trial) {
      auto& [i, launch] = trials[trial];
      if (Fits(built[trial]) && (best[i].code == nullptr ||
                                 built[trial].code->spill_bytes() < best[i].code->spill_bytes())) {
        best[i] = std::move(built[trial]);
        plan.launches[i] = launch;
      }
      const bool fits = best[i].code != nullptr;
      if (fits && (best[i].code->spill_bytes() == 0 || round >= kMostRetriesForSpills)) continue;
      if ((fits && round == 0 && FreeTheRegisters(launch)) || TakeNextSchedule(launch)) {
        const bool worthwhile =
            EstimatedMicroseconds(launch) < kSpillPenalty * EstimatedMicroseconds(plan.launches[i]);
        if (!fits || worthwhile) again.emplace_back(i, std::move(launch));
      } else if (!fits) {
        return absl::InternalError(absl::StrCat("no schedule of '",
                                                graph_[launch[0].group.anchor].name, "' fits ",
                                                options_.target.name()));
      }
    }
    trials = std::move(again);
  }
  return best;
}

bool KernelSet::Fits(const BuiltLaunch& launch) const {
  const kir::Kernel& kernel = launch.lowered.kernel;
  const int64_t room = int64_t{ResidentBlocks(launch, options_.target)} * options_.target.sm_count;
  return room >= (kernel.cooperative ? kernel.blocks.value() : 1);
}

int ResidentBlocks(const BuiltLaunch& launch, const Target& target) {
  const kir::Kernel& kernel = launch.lowered.kernel;
  return target.ResidentBlocks(kernel.threads, launch.code->registers(), kernel.shared_bytes);
}

}  // namespace cinn_like
