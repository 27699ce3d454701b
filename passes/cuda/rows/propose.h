// Heuristics propose schedules, and the cost model ranks them. To add a schedule, add a function
// to the list in choose.cc.
#pragma once

#include <vector>

#include "hlir/target.h"
#include "passes/cuda/rows/cost.h"
#include "passes/cuda/rows/schedule.h"

namespace cinn_like {

struct RatedSchedule {
  Schedule schedule;
  Estimate estimate;
};

// The block size of every group that shares a launch with others.
inline constexpr int kPackedThreads = 256;

enum class Company : bool { kAlone, kPacked };
// Whether a dot may become a call of cuBLASLt.
enum class Libraries : bool { kUnused, kAllowed };

// The schedules that fit the target, best first. A group that is alone has at least the general
// schedule, unless it reduces across rows and its columns do not fit in registers. Packed ones have
// kPackedThreads threads, and neither clusters nor a cooperative grid.
std::vector<RatedSchedule> RankSchedules(const Group& group, const Target& target,
                                         Company company = Company::kAlone,
                                         Libraries libraries = Libraries::kUnused);

}  // namespace cinn_like
