// RankSchedules for a CPU. To add a schedule, add a function to the list in choose_cpu.cc.
#pragma once

#include <vector>

#include "passes/cuda/rows/propose.h"

namespace cinn_like {

// Every group has at least one, and none shares a launch: starting a loop costs a CPU little, and
// equal groups that stay apart compile once.
std::vector<RatedSchedule> RankCpuSchedules(const Group& group, const Cpu& cpu, Company company,
                                            Libraries libraries);

}  // namespace cinn_like
