// The cost model for a CPU. Like the GPU's, it is good for comparing plans and for nothing else. It
// describes one nominal machine, so that plans are the same on all.
#pragma once

#include <cstdint>

#include "hlir/target.h"
#include "passes/analysis/row_traits.h"
#include "passes/schedule.h"

namespace cinn_like::cpu {

inline constexpr int kCores = 4;
// On one core, in a microsecond.
inline constexpr double kVectorInstructionRate = 6000;
// Of all cores together, in bytes per microsecond. It lies between those of memory and of the
// shared cache. With one for each, fusion would prefer two launches that just fit to one that does
// not.
inline constexpr double kBandwidth = 60e3;
// A core's own cache, and the one that all share.
inline constexpr int64_t kCoreCacheBytes = int64_t{512} << 10;
inline constexpr int64_t kSharedCacheBytes = int64_t{24} << 20;
inline constexpr int kCacheLineBytes = 64;
// A sum that reads a large tensor once, as a token's products do their weights, waits for memory.
// The processor's own prefetcher falls behind it at each row's end.
inline constexpr int64_t kBytesAheadOfASum = 8192;
// To start a parallel loop and wait for it.
inline constexpr double kLoopMicroseconds = 1;

// Enough for a task to dwarf the cost of handing it out.
inline constexpr double kTaskInstructions = 16000;

// The time of `loops` parallel loops that each have this many tasks.
Estimate EstimateWork(double instructions, double bytes, double tasks, int loops = 1);

// For one point of the longest axis, or one row if that is all, with every pass.
double InstructionsPerVector(const RowTraits& traits);

// Whether its stores fill one cache line after another, as non-temporal stores must. A state
// that a scatter updates may have any alignment.
inline bool CanStream(const Group& group, const RowSchedule& schedule) {
  if (std::ranges::any_of(group.stages, &Stage::scatters)) return false;
  return !schedule.lanes_across_rows || group.length == 1 || schedule.points_per_task > 0;
}

// With its residence. Nothing if it would split the segments that the group reduces, or cannot run
// one of its stages.
std::optional<RatedSchedule> Rate(const RowTraits& traits, RowSchedule schedule, const Cpu& cpu);

}  // namespace cinn_like::cpu
