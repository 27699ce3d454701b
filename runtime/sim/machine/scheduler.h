// Runs the blocks of a launch on host threads.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "runtime/sim/counters.h"
#include "runtime/sim/machine/grid.h"

namespace cinn_like::sim {

// How many of the launch's clusters a sample of `sample_blocks` runs; 0 asks for all.
int64_t SampledClusters(const KernelLaunch& launch, int64_t sample_blocks);

// Runs that many clusters, spread evenly. The result has unnamed traffic for each of the buffers.
absl::StatusOr<LaunchCounters> RunGrid(Grid& grid, int64_t clusters, int host_threads);

}  // namespace cinn_like::sim
