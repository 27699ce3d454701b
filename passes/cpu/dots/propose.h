// RankSchedules for a group of dots on a CPU.
#pragma once

#include <vector>

#include "passes/cuda/rows/propose.h"

namespace cinn_like {

std::vector<RatedSchedule> RankCpuTilings(const Group& group, const Cpu& cpu, Libraries libraries);

struct CpuDotProfile;
Estimate EstimateCost(const CpuDotProfile& profile, const CpuTiling& tiling);

}  // namespace cinn_like
