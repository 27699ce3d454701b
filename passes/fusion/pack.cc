// Launches of several groups, each of which has blocks of its own.
#include <algorithm>

#include "passes/fusion/plan.h"

namespace cinn_like {
namespace {

// The parameters that an open part takes for its blocks, its tiles and the ends of its axes.
constexpr size_t kSizesOfAPart = 4;
constexpr size_t kWordsInATensorMap = 16;
constexpr size_t kMostTerms = size_t{2} * kMaxTerms;

// A group's level is the length of the longest path to it, so those of one level are independent.
std::vector<std::vector<ScheduledGroup>> ByLevel(std::vector<ScheduledGroup> groups) {
  std::vector<std::vector<ScheduledGroup>> levels;
  absl::flat_hash_map<NodeId, size_t> ready_at;
  for (ScheduledGroup& part : groups) {
    const Group& group = part.group;
    size_t level = 0;
    for (const Operand& input : group.inputs) level = std::max(level, ready_at[input.node]);
    for (const Operand& output : group.outputs) ready_at[output.node] = level + 1;
    if (level == levels.size()) levels.emplace_back();
    levels[level].push_back(std::move(part));
  }
  return levels;
}

// In words of 8 bytes. A kernel takes a pointer for each tensor, and perhaps a tensor map for each
// operand and result of a dot. It also takes each open size in the positions, and perhaps that
// size's reciprocal.
size_t ParametersOf(const Group& group) {
  const size_t dots = std::ranges::count(group.stages, Stage::kDot, &Stage::kind);
  const size_t maps = dots == 0 ? 0 : 2 * dots + group.outputs.size();
  const size_t tensors = group.inputs.size() + group.outputs.size() + maps * kWordsInATensorMap;
  if (!group.open) return tensors;
  std::vector<Expr> positions = group.Positions();
  for (const Stage& stage : group.stages) positions.push_back(stage.length);
  return tensors + kSizesOfAPart + 2 * OpenSizesIn(positions).size();
}

bool IsSlower(const ScheduledGroup& a, const ScheduledGroup& b) {
  return a.microseconds() > b.microseconds();
}

// Groups on their way into one launch.
class Pack {
 public:
  explicit Pack(const Policy& policy) : policy_(policy) {}

  // `packed` are the group's schedules for sharing a launch. If it gains nothing by joining the
  // others, those are finished first.
  void Add(ScheduledGroup alone, std::vector<RatedSchedule> packed,
           std::vector<PlannedLaunch>& launches) {
    const size_t parameters = ParametersOf(alone.group);
    packed_.push_back(std::move(packed));
    if (!HasRoomFor(alone.group, parameters) || !Agree(microseconds_ + alone.microseconds())) {
      Finish(launches);
      microseconds_ = alone.microseconds();
    }
    terms_ += alone.group.terms.size();
    parameters_ += parameters;
    parts_.push_back(std::move(alone));
  }

  void Finish(std::vector<PlannedLaunch>& launches) {
    for (size_t i = 0; parts_.size() > 1 && i < parts_.size(); ++i)
      parts_[i].schedules = std::move(packed_[i]);
    packed_.erase(packed_.begin(), packed_.begin() + std::ssize(parts_));
    // The longest parts start first, and the short ones fill in behind them.
    std::ranges::stable_sort(parts_, IsSlower);
    if (!parts_.empty()) launches.push_back(std::exchange(parts_, {}));
    terms_ = parameters_ = 0;
  }

 private:
  bool HasRoomFor(const Group& group, size_t parameters) const {
    const auto may_join = [&](const ScheduledGroup& part) {
      const Proposal proposal =
          Propose(Relation::kHorizontal, part.group.pattern, group.pattern, policy_);
      return proposal.Has(Placement::kPack) && parts_.size() < proposal.most_parts &&
             !Disturbs(part.group, group) && !Disturbs(group, part.group);
    };
    return !parts_.empty() && terms_ + group.terms.size() <= kMostTerms &&
           parameters_ + parameters <= kMaxOperands && std::ranges::all_of(parts_, may_join);
  }

  // Leaves the parts only the fastest schedules that can share a launch, if those beat `apart`.
  bool Agree(double apart) {
    std::vector<std::vector<RatedSchedule>> best;
    for (const RatedSchedule& lead : packed_.back()) {
      std::vector<std::vector<RatedSchedule>> agreeing = packed_;
      std::vector<Estimate> estimates;
      for (std::vector<RatedSchedule>& schedules : agreeing) {
        policy_.backend.KeepThoseBeside(lead.schedule, schedules);
        if (!schedules.empty()) estimates.push_back(schedules[0].estimate);
      }
      if (estimates.size() < packed_.size() || EstimatedMicroseconds(estimates) >= apart) continue;
      microseconds_ = apart = EstimatedMicroseconds(estimates);
      best = std::move(agreeing);
    }
    if (best.empty()) return false;
    packed_ = std::move(best);
    return true;
  }

  const Policy& policy_;
  PlannedLaunch parts_;
  std::vector<std::vector<RatedSchedule>> packed_;
  double microseconds_ = 0;
  size_t terms_ = 0;
  size_t parameters_ = 0;
};

}  // namespace

std::vector<PlannedLaunch> PackGroups(std::vector<ScheduledGroup> groups, const Policy& policy) {
  const Backend& backend = policy.backend;
  std::vector<PlannedLaunch> launches;
  for (std::vector<ScheduledGroup>& level : ByLevel(std::move(groups))) {
    const bool may_pack = backend.capabilities().packs && level.size() > 1;
    if (may_pack) {
      // Few dots share a launch, so those of like length should be neighbours.
      const auto dots = std::ranges::stable_partition(
          level, [](const ScheduledGroup& part) { return !part.group.dot; });
      std::ranges::stable_sort(dots, IsSlower);
    }
    Pack pack(policy);
    for (ScheduledGroup& alone : level) {
      std::vector<RatedSchedule> packed;
      if (may_pack) packed = backend.Rank(alone.group, Backend::kPacked);
      std::erase_if(packed, [&](const RatedSchedule& rated) {
        return !backend.IsWorthPacking(rated, alone.microseconds());
      });
      if (packed.empty()) {
        launches.emplace_back().push_back(std::move(alone));
      } else {
        pack.Add(std::move(alone), std::move(packed), launches);
      }
    }
    pack.Finish(launches);
  }
  return launches;
}

}  // namespace cinn_like
