// The launches that stand in for a planned one at other sizes.
#include <algorithm>
#include <tuple>

#include "passes/fusion/plan.h"

namespace cinn_like {
namespace {

// A variant between the first and the last is compiled only if the last would take this many times
// as long, leaving the launch itself aside.
constexpr double kWorthAKernel = 1.1;
// And one for single tokens only if the launch that was planned would.
constexpr double kWorthATokenKernel = 1.25;
constexpr int64_t kLongCache = 512;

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
    const Group unguarded =
        WithTypicalRows(part.unguarded ? *part.unguarded : part.group, assumptions.few_rows);
    Group group = Guarded(unguarded, assumptions).value_or(unguarded);
    std::vector<RatedSchedule> schedules = backend.Rank(group, use);
    parts.push_back({std::move(group), std::move(schedules)});
  }
  return Agreeing(parts, backend);
}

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

// A launch that was planned for a prompt may also get single tokens. A library adapts by itself.
std::optional<PlannedLaunch> ForFewRows(const PlannedLaunch& launch, const Backend& backend) {
  const auto may_shrink = [](const ScheduledGroup& part) {
    const std::optional<DotShape>& shape = part.group.dot;
    return shape && shape->m.range().min <= 1 &&
           Typical(shape->m) > (part.group.has_scores() ? 1 : kFewRows);
  };
  if (!std::ranges::all_of(launch, may_shrink) || CallsLibrary(launch[0].schedule()))
    return std::nullopt;
  std::optional<PlannedLaunch> few = Under(backend.capabilities().assumptions, launch, backend);
  const auto has_few = [](const ScheduledGroup& part) {
    return part.group.dot->m.range().max <= kFewRows || part.group.dot->m.is_constant();
  };
  if (!few || !std::ranges::all_of(*few, has_few)) return std::nullopt;
  // A token meets far more keys than a prompt typically does.
  const Group& lead = (*few)[0].group;
  if (lead.has_scores() && !lead.dot->k.is_constant() && lead.dot->k.range().max > kLongCache)
    return few;
  std::vector<Estimate> as_planned;
  for (const ScheduledGroup& part : launch) {
    const absl::StatusOr<RatedSchedule> rated = backend.CheckEdited(
        WithTypicalRows(part.group, /*few=*/true), part.schedule(), part.schedule());
    if (!rated.ok()) return few;
    as_planned.push_back(rated->estimate);
  }
  return EstimatedMicroseconds(*few) * kWorthATokenKernel < EstimatedMicroseconds(as_planned)
             ? few
             : std::nullopt;
}

}  // namespace

std::optional<std::vector<PlannedLaunch>> StandInsFor(PlannedLaunch& launch,
                                                      const Backend& backend) {
  std::optional<std::vector<PlannedLaunch>> variants = LessGuarded(launch, backend);
  std::optional<PlannedLaunch> few = variants ? ForFewRows(launch, backend) : std::nullopt;
  if (!few) return variants;
  if (variants->empty()) variants->push_back(launch);
  variants->insert(variants->begin(), *std::move(few));
  ScheduledGroup& first = launch[0];
  if (!first.unguarded) first.unguarded = first.group;
  first.group.conditions.push_back(first.group.dot->m - 1 -
                                   (first.group.has_scores() ? 1 : kFewRows));
  return variants;
}

PlannedLaunch ForAnySize(PlannedLaunch unguarded, const Backend& backend) {
  const bool library = CallsLibrary(unguarded[0].schedule());
  PlannedLaunch parts = Under({}, unguarded, backend).value_or(unguarded);
  for (ScheduledGroup& part : parts) backend.FitToAnySize(part.group, part.schedules, library);
  return Agreeing(parts, backend).value_or(std::move(unguarded));
}

}  // namespace cinn_like
