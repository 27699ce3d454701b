#include "cinn_like/generate/tune.h"

#include <algorithm>
#include <limits>

#include "cinn_like/generate/assemble.h"
#include "runtime/executor/executor.h"
#include "runtime/jit/kernel_cache.h"
#include "runtime/program/program.h"
#include "runtime/tensors/random_inputs.h"

namespace cinn_like {
namespace {

constexpr size_t kMostRivals = 6;
// A schedule that is estimated to be this many times slower than the best is not worth compiling.
constexpr double kHopeless = 2;
// A later rival must be this many times faster, so that noise does not pick it.
constexpr double kMargin = 1.01;

// Rival k has the k-th best schedule of each part that has so many.
std::vector<PlannedLaunch> RivalsOf(const PlannedLaunch& launch) {
  std::vector<PlannedLaunch> rivals = {launch};
  for (size_t k = 1; k < kMostRivals; ++k) {
    PlannedLaunch rival = launch;
    bool differs = false;
    for (ScheduledGroup& part : rival) {
      if (k >= part.schedules.size() ||
          part.schedules[k].estimate.microseconds > kHopeless * part.microseconds())
        continue;
      std::swap(part.schedules[0], part.schedules[k]);
      differs = true;
    }
    if (differs) rivals.push_back(std::move(rival));
  }
  return rivals;
}

std::string RivalName(const PlannedLaunch& rival) {
  std::string name;
  for (const ScheduledGroup& part : rival) absl::StrAppend(&name, ToString(part.schedule()), "\n");
  return name;
}

// A kernel's text says nothing of its open sizes.
std::string TypicalSizesOf(const PlannedLaunch& launch) {
  std::string text;
  for (const ScheduledGroup& part : launch) {
    const Group& group = part.group;
    if (!group.open) continue;
    absl::StrAppend(&text, Typical(group.rows), " x ", Typical(group.length));
    if (group.dot)
      absl::StrAppend(&text, " in ", Typical(group.dot->m), " x ", Typical(group.dot->n));
    text += "\n";
  }
  return text;
}

class Tuner {
 public:
  Tuner(const Graph& graph, KernelSet& kernels, const CompileOptions& options)
      : graph_(graph), kernels_(kernels), options_(options), cache_(options.cache_dir) {}

  absl::Status Choose(PlannedLaunch& launch) {
    const std::vector<PlannedLaunch> rivals = RivalsOf(launch);
    if (rivals.size() == 1) return absl::OkStatus();
    const std::string key =
        absl::StrCat("winner on ", options_.target.name(), " with ", options_.target.processors(),
                     " SMs\n", TypicalSizesOf(launch), kernels_.Text(launch));
    std::string& winner = winners_[key];
    if (winner.empty()) winner = cache_.FindBytes(key).value_or("");
    if (winner.empty() && options_.tuning_device != nullptr) {
      ASSIGN_OR_RETURN(winner, Race(rivals));
      cache_.StoreBytes(key, winner);
    }
    const auto won = [&](const PlannedLaunch& rival) { return RivalName(rival) == winner; };
    if (const auto found = std::find_if(rivals.begin(), rivals.end(), won); found != rivals.end())
      launch = *found;
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<std::string> Race(const std::vector<PlannedLaunch>& rivals) {
    std::vector<const PlannedLaunch*> runners;
    runners.reserve(rivals.size());
    for (const PlannedLaunch& rival : rivals) runners.push_back(&rival);
    ASSIGN_OR_RETURN(const std::vector<BuiltLaunch> built, kernels_.Build(runners));

    NamedTensors inputs;
    size_t winner = 0;
    double best = std::numeric_limits<double>::infinity();
    for (size_t k = 0; k < built.size(); ++k) {
      if (!kernels_.Fits(built[k]) || built[k].code->spill_bytes() > 0) continue;
      const Program program = AssembleAlone(graph_, built[k], kernels_, options_.target);

      ASSIGN_OR_RETURN(
          const std::unique_ptr<Executor> executor,
          Executor::Create(program, options_.tuning_device, {}, options_.reserved_sms));
      if (inputs.empty()) {
        ASSIGN_OR_RETURN(inputs, RandomInputs(executor->inputs()));
      }
      const absl::StatusOr<double> time = executor->MedianMicroseconds(inputs, {.samples = 7});
      // Random values need not be valid indices.
      if (!time.ok() && built[k].lowered.kernel.reports_faults) break;
      RETURN_IF_ERROR(time.status());
      if (*time * kMargin >= best) continue;
      best = *time;
      winner = k;
    }
    return RivalName(rivals[winner]);
  }

  const Graph& graph_;
  KernelSet& kernels_;
  const CompileOptions& options_;
  const KernelCache cache_;
  absl::flat_hash_map<std::string, std::string> winners_;
};

}  // namespace

absl::Status Tune(const Graph& graph, KernelSet& kernels, const CompileOptions& options,
                  Plan& plan) {
  Tuner tuner(graph, kernels, options);
  for (PlannedLaunch& launch : plan.launches) RETURN_IF_ERROR(tuner.Choose(launch));
  return absl::OkStatus();
}

}  // namespace cinn_like
