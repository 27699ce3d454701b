// Groups without dots. To add a schedule, add a heuristic to the list in propose.cc.
#pragma once

#include "hlir/target.h"
#include "passes/kernel/point.h"
#include "passes/schedule.h"

namespace cinn_like::cuda {

// The block size of every such group that shares a launch with others.
inline constexpr int kPackedThreads = 256;

// Best first. A group has at least the general schedule, unless it folds the rows and its columns
// do not fit in registers, or no threads can share its segments. Packed schedules have
// kPackedThreads threads, and neither clusters nor a cooperative grid.
std::vector<RatedSchedule> RankRowSchedules(const Group& group, const Gpu& target, bool packed);
// Packed ones that one cluster can run, best first.
std::vector<RatedSchedule> RankInOneCluster(const Group& group, const Gpu& target);

int64_t EstimateSharedBytes(const RowTraits& traits, const RowSchedule& schedule);
// Nothing if the schedule passes one of the target's limits: this is where they are all checked.
std::optional<Estimate> EstimateCost(const RowTraits& traits, const RowSchedule& schedule,
                                     const Gpu& target);

// See Backend::CheckEdited.
absl::StatusOr<std::optional<RatedSchedule>> Check(const Group& group, const Gpu& target,
                                                   const RowSchedule& proposed, RowSchedule edited);

// `block` runs over the schedule's blocks.
void LowerRows(LoweringContext& context, const Group& group, const RowSchedule& schedule,
               Expr block);

}  // namespace cinn_like::cuda
