// Groups without dots. To add a schedule, add a heuristic to the list in propose.cc.
#pragma once

#include "hlir/target.h"
#include "passes/kernel/point.h"
#include "passes/schedule.h"

namespace cinn_like::cuda {

// The block size of every such group that shares a launch with others.
inline constexpr int kPackedThreads = 256;
// In the grid of one group.
inline constexpr int64_t kMostBlocks = int64_t{1} << 30;
// What a request moves, at the least.
inline constexpr double kSectorBytes = 32;

// Best first. A group has at least the general schedule, unless it folds the rows and its columns
// do not fit in registers, or no threads can share its segments. Packed schedules have
// kPackedThreads threads, and neither clusters nor a cooperative grid.
std::vector<RatedSchedule> RankRowSchedules(const Group& group, const Gpu& target, bool packed);
// Those with a patch, if the group has a halo.
std::vector<RatedSchedule> RatePatches(const Group& group, const Gpu& target);
// Packed ones that one cluster can run, best first.
std::vector<RatedSchedule> RankInOneCluster(const Group& group, const Gpu& target);

int64_t EstimateSharedBytes(const RowTraits& traits, const RowSchedule& schedule);
// What a patch adds to the cost of the terms that come after it.
struct StagingCost {
  // For one thread in each tile.
  double instructions = 0;
  double l1_bytes = 0;
  double stall = 0;
  int bytes_in_flight = 0;
  // While the thread sums its windows, beside those for addresses.
  int registers = 0;
  // For one block in each tile.
  int64_t shared_bytes = 0;
  double l2_bytes = 0;
  // For the whole group, in whole bursts.
  double dram_bytes = 0;
};
// Nothing if the schedule passes one of the target's limits: this is where they are all checked.
std::optional<Estimate> EstimateCost(const RowTraits& traits, const RowSchedule& schedule,
                                     const Gpu& target, const StagingCost& staging = {});

// See Backend::CheckEdited.
absl::StatusOr<std::optional<RatedSchedule>> Check(const Group& group, const Gpu& target,
                                                   const RowSchedule& proposed, RowSchedule edited);

// `block` runs over the schedule's blocks.
void LowerRows(LoweringContext& context, const Group& group, const RowSchedule& schedule,
               Expr block);

}  // namespace cinn_like::cuda
