#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "passes/analysis/guards.h"
#include "passes/fusion/plan.h"

namespace cinn_like {
namespace {

// A launch gives every block the registers and shared memory of its hungriest part, so only groups
// that leave room for this many blocks on an SM share one.
constexpr int kLeastResidentBlocks = 3;
constexpr size_t kMostParts = 64;
// The parameters that an open part takes for its blocks, its tiles and the ends of its axes.
constexpr size_t kSizesOfAPart = 4;
constexpr size_t kMostTerms = size_t{2} * kMaxTerms;
constexpr int64_t kMostBlocks = int64_t{1} << 24;

// A group's level is the length of the longest path to it, so those of one level are independent.
std::vector<std::vector<Group>> ByLevel(std::vector<Group> groups) {
  std::vector<std::vector<Group>> levels;
  absl::flat_hash_map<NodeId, size_t> ready_at;
  for (Group& group : groups) {
    size_t level = 0;
    for (const Operand& input : group.inputs) level = std::max(level, ready_at[input.node]);
    for (const Operand& output : group.outputs) ready_at[output.node] = level + 1;
    if (level == levels.size()) levels.emplace_back();
    levels[level].push_back(std::move(group));
  }
  return levels;
}

// The schedules for sharing a launch; none if the group would lose more than that saves.
std::vector<RatedSchedule> PackedSchedules(const ScheduledGroup& alone, const Target& target) {
  std::vector<RatedSchedule> packed = RankSchedules(alone.group, target, Company::kPacked);
  std::erase_if(packed, [&](const RatedSchedule& rated) {
    const Estimate& estimate = rated.estimate;
    return estimate.microseconds >= alone.microseconds() + kLeastKernelMicroseconds ||
           rated.schedule.blocks() > kMostBlocks ||
           target.ResidentBlocks(kPackedThreads, estimate.registers, estimate.shared_bytes) <
               kLeastResidentBlocks;
  });
  return packed;
}

// Groups on their way into one launch.
class Pack {
 public:
  bool HasRoomFor(const Group& group, const Restraints& restraints) const {
    const auto may_join = [&](const ScheduledGroup& part) {
      return Propose(Relation::kHorizontal, part.group.pattern, group.pattern, restraints)
          .Has(Placement::kPack);
    };
    return parts_.size() < kMostParts && terms_ + group.terms.size() <= kMostTerms &&
           parameters_ + ParametersOf(group) <= kMaxOperands &&
           std::all_of(parts_.begin(), parts_.end(), may_join);
  }

  void Add(ScheduledGroup alone, std::vector<RatedSchedule> packed) {
    terms_ += alone.group.terms.size();
    parameters_ += ParametersOf(alone.group);
    parts_.push_back(std::move(alone));
    packed_.push_back(std::move(packed));
  }

  void MoveTo(std::vector<PlannedLaunch>& launches) {
    if (parts_.size() > 1) {
      for (size_t i = 0; i < parts_.size(); ++i) parts_[i].schedules = std::move(packed_[i]);
      // The longest parts start first, and the short ones fill in behind them.
      std::stable_sort(parts_.begin(), parts_.end(),
                       [](const ScheduledGroup& a, const ScheduledGroup& b) {
                         return a.microseconds() > b.microseconds();
                       });
    }
    if (!parts_.empty()) launches.push_back(std::move(parts_));
    *this = {};
  }

 private:
  // The sizes in its positions may come with their reciprocals.
  static size_t ParametersOf(const Group& group) {
    const size_t tensors = group.inputs.size() + group.outputs.size();
    if (!group.open) return tensors;
    std::vector<Expr> positions;
    for (const Term& term : group.terms) positions.push_back(term.position);
    for (const Stage& stage : group.stages)
      positions.insert(positions.end(), {stage.position, stage.length});
    return tensors + kSizesOfAPart + 2 * OpenSizesIn(positions).size();
  }

  PlannedLaunch parts_;
  std::vector<std::vector<RatedSchedule>> packed_;
  size_t terms_ = 0;
  size_t parameters_ = 0;
};

}  // namespace

std::vector<PlannedLaunch> PackGroups(std::vector<Group> groups, const Target& target,
                                      Libraries libraries, const Restraints& restraints) {
  std::vector<PlannedLaunch> launches;
  for (std::vector<Group>& level : ByLevel(std::move(groups))) {
    Pack pack;
    std::vector<ScheduledGroup> dots;
    for (Group& group : level) {
      ScheduledGroup alone = ScheduleAlone(std::move(group), target, libraries);
      if (alone.group.dot && !target.cpu) {
        dots.push_back(std::move(alone));
        continue;
      }
      std::vector<RatedSchedule> packed;
      if (level.size() > 1) packed = PackedSchedules(alone, target);
      if (packed.empty()) {
        launches.emplace_back().push_back(std::move(alone));
        continue;
      }
      if (!pack.HasRoomFor(alone.group, restraints)) pack.MoveTo(launches);
      pack.Add(std::move(alone), std::move(packed));
    }
    pack.MoveTo(launches);
    PackDots(std::move(dots), restraints, launches);
  }
  return launches;
}

}  // namespace cinn_like
