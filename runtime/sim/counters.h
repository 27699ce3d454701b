// What the simulator measures in a launch. SimulatedLaunch in report.proto reports it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace cinn_like {

// Global-memory traffic through one pointer argument, loads and stores together.
struct BufferTraffic {
  std::string name;
  int64_t size_bytes = 0;
  // Bytes touched at least once.
  int64_t distinct_bytes = 0;
  // Bytes summed over every thread's access, and the part moved by 16-byte accesses.
  int64_t accessed_bytes = 0;
  int64_t vector_bytes = 0;
  // 32-byte sectors summed over warp requests, and the bytes of them that the request used.
  int64_t sectors = 0;
  int64_t sector_bytes_used = 0;

  friend bool operator==(const BufferTraffic&, const BufferTraffic&) = default;
};

// Sums over the blocks that ran; a sample's counts are not scaled up.
struct LaunchCounters {
  int64_t blocks_run = 0;
  // PTX instructions summed over threads, those that a guard switched off included.
  int64_t thread_instructions = 0;
  // Shared-memory wavefronts beyond the fewest that the accesses need.
  int64_t bank_conflicts = 0;
  // One per argument with a positive extent, in the arguments' order.
  std::vector<BufferTraffic> buffers;
  // mma.sync counts once for a warp, and wgmma.mma_async once for a warpgroup.
  int64_t mma_instructions = 0;
  int64_t wgmma_instructions = 0;
  // Those of both kinds. One of TF32 counts as two, since it takes as long as two of 16 bits.
  int64_t tensor_multiply_adds = 0;

  friend bool operator==(const LaunchCounters&, const LaunchCounters&) = default;
};

}  // namespace cinn_like
