// The launches that stand in for a planned one at other sizes.
#include <algorithm>
#include <tuple>

#include "passes/fusion/plan.h"

namespace cinn_like {
namespace {

// A variant between the first and the last is compiled only if the last would take this many times
// as long, leaving the launch itself aside.
constexpr double kWorthAKernel = 1.1;

std::vector<Expr> ConditionsOf(const PlannedLaunch& launch) {
  std::vector<Expr> all;
  for (const ScheduledGroup& part : launch)
    all.insert(all.end(), part.group.conditions.begin(), part.group.conditions.end());
  return all;
}

// The parts with only those schedules that can share a launch with one of the first part's.
std::optional<PlannedLaunch> Agreeing(const PlannedLaunch& parts, const Backend& backend) {
  for (const RatedSchedule& lead : parts[0].schedules) {
    PlannedLaunch agreeing = parts;
    if (parts.size() == 1) return agreeing;
    for (ScheduledGroup& part : agreeing) backend.KeepThoseBeside(lead.schedule, part.schedules);
    if (std::ranges::none_of(agreeing, [](const auto& part) { return part.schedules.empty(); }))
      return agreeing;
  }
  return std::nullopt;
}

std::optional<PlannedLaunch> Under(Assumptions assumptions, const PlannedLaunch& launch,
                                   const Backend& backend) {
  const Backend::Use use = launch.size() > 1                    ? Backend::kPacked
                           : CallsLibrary(launch[0].schedule()) ? Backend::kAlone
                                                                : Backend::kWithoutLibrary;
  PlannedLaunch parts;
  for (const ScheduledGroup& part : launch) {
    const Group& unguarded = part.unguarded ? *part.unguarded : part.group;
    Group group = Guarded(unguarded, assumptions).value_or(unguarded);
    std::vector<RatedSchedule> schedules = backend.Rank(group, use);
    parts.push_back({std::move(group), std::move(schedules)});
  }
  return Agreeing(parts, backend);
}

}  // namespace

std::optional<std::vector<PlannedLaunch>> LessGuarded(const PlannedLaunch& launch,
                                                      const Backend& backend) {
  std::vector<PlannedLaunch> variants;
  const std::vector<Expr> strictest = ConditionsOf(launch);
  if (strictest.empty()) return variants;
  std::optional<PlannedLaunch> last = Under({}, launch, backend);
  if (!last) return std::nullopt;
  const auto work = [&](const PlannedLaunch& variant) {
    return EstimatedMicroseconds(variant) - backend.capabilities().launch_microseconds;
  };
  for (Assumptions assumptions : backend.capabilities().weaker_assumptions) {
    std::optional<PlannedLaunch> between = Under(assumptions, launch, backend);
    if (between && ConditionsOf(*between) != strictest &&
        work(*between) * kWorthAKernel < work(*last)) {
      variants.push_back(*std::move(between));
    }
  }
  variants.push_back(*std::move(last));
  return variants;
}

PlannedLaunch ForAnySize(PlannedLaunch unguarded, const Backend& backend) {
  const bool library = CallsLibrary(unguarded[0].schedule());
  PlannedLaunch parts = Under({}, unguarded, backend).value_or(unguarded);
  for (ScheduledGroup& part : parts) backend.FitToAnySize(part.schedules, library);
  return Agreeing(parts, backend).value_or(std::move(unguarded));
}

}  // namespace cinn_like
