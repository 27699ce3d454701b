// What a GPU's cost models share: the times, in microseconds, that others have measured on an H100.
// docs/cost_model.md has their sources.
#pragma once

#include <algorithm>

namespace cinn_like::cuda {

// From the end of one kernel to the start of the next, inside a CUDA graph.
inline constexpr double kLaunchMicroseconds = 1.3;
// Of a load from DRAM while the memory system is busy, and of an access to L2, near or far.
inline constexpr double kMemoryLatency = 0.6;
inline constexpr double kCacheLatency = 0.2;
// A kernel that loads one value and stores it.
inline constexpr double kLeastKernelMicroseconds =
    kLaunchMicroseconds + kMemoryLatency + kCacheLatency;
// For the threads of a warp to combine their results, and those of a block. These two are guesses.
inline constexpr double kWarpReduce = 0.05;
inline constexpr double kBlockReduce = 0.15;
// For the blocks of a cluster to meet, and read each other's shared memory.
inline constexpr double kClusterExchange = 0.4;
inline constexpr double kGridBarrier = 1.2;
// For each block of a grid, over the whole GPU.
inline constexpr double kBlockStart = 0.0006;
// L2 gives bytes this many times as fast as DRAM.
inline constexpr double kCacheSpeedup = 2.5;
// Of one SM's L1 cache and shared memory, in bytes per microsecond: 128 in a cycle.
inline constexpr double kL1Bandwidth = 220e3;

// A stream of accesses takes a while to reach the full bandwidth, and then to drain. So a short one
// runs at half of it, and a long one loses a fixed time.
inline double WithRamp(double at_full_bandwidth) {
  constexpr double kRamp = 1.5;
  return at_full_bandwidth + std::min(at_full_bandwidth, kRamp);
}

}  // namespace cinn_like::cuda
