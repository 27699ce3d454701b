// Launches of small groups that read each other's results, and so run one after another.
#include <algorithm>

#include "passes/fusion/plan.h"

namespace cinn_like {
namespace {

bool Feeds(const Group& producer, const Group& reader) {
  return std::ranges::any_of(producer.outputs, [&](const Operand& output) {
    return std::ranges::count(reader.inputs, output.node, &Operand::node) > 0;
  });
}

// Open sizes could outgrow the few blocks that a sequence has.
bool MayFollow(const PlannedLaunch& launch, const Group& group, const Policy& policy) {
  const Group& last = launch.back().group;
  if ((launch.size() > 1 && !IsSequence(launch)) || last.open || group.open || !Feeds(last, group))
    return false;
  size_t terms = group.terms.size();
  for (const ScheduledGroup& part : launch) {
    if (Disturbs(group, part.group) || Disturbs(part.group, group)) return false;
    terms += part.group.terms.size();
  }
  const Proposal proposal = Propose(Relation::kVertical, last.pattern, group.pattern, policy);
  return proposal.Has(Placement::kSequence) && launch.size() < proposal.most_parts &&
         terms <= kMaxOperands;
}

// Adds the group to the launch, if that is faster than a launch of its own.
bool Append(ScheduledGroup& alone, PlannedLaunch& launch, const Backend& backend) {
  std::vector<RatedSchedule> following = backend.Rank(alone.group, Backend::kFollowing);
  if (following.empty()) return false;
  std::vector<RatedSchedule> leading =
      IsSequence(launch) ? launch[0].schedules : backend.Rank(launch[0].group, Backend::kLeading);
  if (leading.empty() || leading[0].estimate.microseconds + following[0].estimate.microseconds >=
                             launch[0].microseconds() + alone.microseconds())
    return false;
  launch[0].schedules = std::move(leading);
  launch.push_back(
      {.group = std::move(alone.group), .schedules = std::move(following), .follows = true});
  return true;
}

}  // namespace

std::vector<PlannedLaunch> SequenceLaunches(std::vector<PlannedLaunch> launches,
                                            const Policy& policy) {
  if (!policy.backend.capabilities().packs) return launches;
  std::vector<PlannedLaunch> fewer;
  for (PlannedLaunch& launch : launches) {
    if (fewer.empty() || launch.size() > 1 || !MayFollow(fewer.back(), launch[0].group, policy) ||
        !Append(launch[0], fewer.back(), policy.backend))
      fewer.push_back(std::move(launch));
  }
  return fewer;
}

}  // namespace cinn_like
