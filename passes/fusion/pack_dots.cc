#include <algorithm>
#include <optional>
#include <utility>

#include "passes/fusion/plan.h"

namespace cinn_like {
namespace {

// Each part adds a main loop to compile.
constexpr size_t kMostPackedDots = 4;

// The parts of a launch must agree on the size of a block and on what its warps do.
bool CanShare(const Schedule& a, const Schedule& b) {
  const auto is_plain = [](const Tiling& tiling) { return !tiling.library && tiling.cluster == 1; };
  return is_plain(*a.tiling) && is_plain(*b.tiling) && a.threads() == b.threads() &&
         a.tiling->instruction == b.tiling->instruction;
}

// The parts, with only the schedules that can share a launch with `lead`.
std::optional<PlannedLaunch> Following(PlannedLaunch parts, const Schedule& lead) {
  for (ScheduledGroup& part : parts) {
    std::erase_if(part.schedules,
                  [&](const RatedSchedule& rated) { return !CanShare(rated.schedule, lead); });
    if (part.schedules.empty()) return std::nullopt;
  }
  return parts;
}

// Both in one launch, if that is estimated to be faster.
std::optional<PlannedLaunch> Joined(PlannedLaunch parts, const ScheduledGroup& added,
                                    const Restraints& restraints) {
  double best = EstimatedMicroseconds(parts) + added.microseconds();
  parts.push_back(added);
  size_t operands = 0;
  for (const ScheduledGroup& part : parts)
    operands += part.group.inputs.size() + part.group.outputs.size();
  const bool allowed =
      Propose(Relation::kHorizontal, parts[0].group.pattern, added.group.pattern, restraints)
          .Has(Placement::kPack);
  if (!allowed || parts.size() > kMostPackedDots || operands > kMaxOperands / 2)
    return std::nullopt;
  std::optional<PlannedLaunch> joined;
  for (const RatedSchedule& lead : added.schedules) {
    std::optional<PlannedLaunch> trial = Following(parts, lead.schedule);
    if (!trial || EstimatedMicroseconds(*trial) >= best) continue;
    best = EstimatedMicroseconds(*trial);
    joined = std::move(trial);
  }
  return joined;
}

}  // namespace

void PackDots(std::vector<ScheduledGroup> dots, const Restraints& restraints,
              std::vector<PlannedLaunch>& launches) {
  // The longest parts start first, and the short ones fill in behind them.
  std::stable_sort(dots.begin(), dots.end(), [](const ScheduledGroup& a, const ScheduledGroup& b) {
    return a.microseconds() > b.microseconds();
  });
  const size_t first = launches.size();
  for (ScheduledGroup& dot : dots) {
    std::optional<PlannedLaunch> joined =
        launches.size() > first ? Joined(launches.back(), dot, restraints) : std::nullopt;
    if (joined) {
      launches.back() = *std::move(joined);
    } else {
      launches.emplace_back().push_back(std::move(dot));
    }
  }
}

}  // namespace cinn_like
