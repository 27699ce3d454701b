#include "passes/cuda/variants.h"

#include <algorithm>
#include <tuple>

#include "passes/analysis/guards.h"

namespace cinn_like {
namespace {

// A variant between the first and the last is compiled only if the last would take this many times
// as long, leaving the launch itself aside.
constexpr double kWorthAKernel = 1.1;
// Enough to keep an SM busy while they take turns at the tiles.
constexpr int kBlocksPerSm = 32;

bool UsesLibrary(const PlannedLaunch& launch) {
  return launch[0].schedule().tiling && launch[0].schedule().tiling->library;
}

std::vector<Expr> ConditionsOf(const PlannedLaunch& launch) {
  std::vector<Expr> all;
  for (const ScheduledGroup& part : launch)
    all.insert(all.end(), part.group.conditions.begin(), part.group.conditions.end());
  return all;
}

// The parts with only those schedules that can share a launch with one of the first part's.
std::optional<PlannedLaunch> Agreeing(const PlannedLaunch& parts) {
  const auto shape = [](const RatedSchedule& rated) {
    const Schedule& schedule = rated.schedule;
    return std::pair(schedule.threads(), schedule.tiling.value_or(Tiling()).instruction);
  };
  for (const RatedSchedule& lead : parts[0].schedules) {
    PlannedLaunch agreeing = parts;
    if (parts.size() == 1) return agreeing;
    for (ScheduledGroup& part : agreeing)
      std::erase_if(part.schedules, [&](const auto& rated) { return shape(rated) != shape(lead); });
    if (std::ranges::none_of(agreeing, [](const auto& part) { return part.schedules.empty(); }))
      return agreeing;
  }
  return std::nullopt;
}

std::optional<PlannedLaunch> Under(Assumptions assumptions, const PlannedLaunch& launch,
                                   const Target& target) {
  const Company company = launch.size() > 1 ? Company::kPacked : Company::kAlone;
  const Libraries libraries = UsesLibrary(launch) ? Libraries::kAllowed : Libraries::kUnused;
  PlannedLaunch parts;
  for (const ScheduledGroup& part : launch) {
    const Group& unguarded = part.unguarded ? *part.unguarded : part.group;
    Group group = Guarded(unguarded, assumptions).value_or(unguarded);
    std::vector<RatedSchedule> schedules = RankSchedules(group, target, company, libraries);
    parts.push_back({std::move(group), std::move(schedules)});
  }
  return Agreeing(parts);
}

double Work(const PlannedLaunch& launch) {
  return EstimatedMicroseconds(launch) - kLeastKernelMicroseconds;
}

// Lower for less code.
auto Bulk(const RatedSchedule& rated) {
  const Schedule& schedule = rated.schedule;
  const Tiling tiling = schedule.tiling.value_or(Tiling());
  return std::tuple(tiling.instruction == Tiling::kWarpgroup, schedule.exchange != Exchange::kNone,
                    rated.estimate.registers, tiling.k,
                    schedule.rows_per_thread() * schedule.inner.vector * schedule.inner.unroll);
}

}  // namespace

std::optional<std::vector<PlannedLaunch>> LessGuarded(const PlannedLaunch& launch,
                                                      const Target& target) {
  std::vector<PlannedLaunch> variants;
  const std::vector<Expr> strictest = ConditionsOf(launch);
  if (strictest.empty()) return variants;
  std::optional<PlannedLaunch> last = Under({}, launch, target);
  if (!last) return std::nullopt;
  for (Assumptions assumptions : {Assumptions{.bounded = true, .unstretched = true},
                                  Assumptions{.aligned = true, .unstretched = true}}) {
    if (target.cpu) break;
    std::optional<PlannedLaunch> between = Under(assumptions, launch, target);
    if (between && ConditionsOf(*between) != strictest &&
        Work(*between) * kWorthAKernel < Work(*last)) {
      variants.push_back(*std::move(between));
    }
  }
  variants.push_back(*std::move(last));
  return variants;
}

PlannedLaunch ForAnySize(PlannedLaunch unguarded, const Target& target) {
  const bool library = UsesLibrary(unguarded);
  PlannedLaunch parts = Under({}, unguarded, target).value_or(unguarded);
  for (ScheduledGroup& part : parts) {
    std::ranges::stable_sort(part.schedules, {}, Bulk);
    for (auto& [schedule, estimate] : part.schedules) {
      if (schedule.tiling) {
        schedule.tiling->library = library;
        schedule.tiling->splits = 1;
      }
      // A grid that grew with the rows could pass the largest that there is.
      if (!schedule.grows_with_rows || schedule.exchange != Exchange::kNone) continue;
      schedule.grows_with_rows = false;
      schedule.rows.blocks = int64_t{kBlocksPerSm} * target.sm_count;
    }
  }
  return Agreeing(parts).value_or(std::move(unguarded));
}

}  // namespace cinn_like
