#include "runtime/sim/machine/scheduler.h"

#include <algorithm>
#include <deque>
#include <vector>

#include "runtime/sim/machine/cluster.h"

namespace cinn_like::sim {
namespace {

// A loop may poll the same value a few times and then give up. After this many rounds in which
// nothing else happened, we take it that it never will.
constexpr int kMaxIdleRounds = 1024;

int64_t ClustersIn(const KernelLaunch& launch) { return Volume(launch.grid) / launch.cluster; }

// Each cluster runs to its end before the host thread takes another, which is all that a launch
// that is not cooperative may count on.
absl::Status RunInTurn(Grid& grid, std::deque<Cluster>& workers, int64_t count) {
  const int64_t last = ClustersIn(grid.launch) - 1;
  return grid.tasks.Run(count, static_cast<int>(workers.size()), [&](int64_t task, int worker) {
    Cluster& cluster = workers[worker];
    cluster.Start(task * last / std::max<int64_t>(count - 1, 1) * grid.launch.cluster);
    for (int idle = 0; !cluster.done(); idle = cluster.progressed() ? 0 : idle + 1) {
      if (idle == kMaxIdleRounds) return cluster.Deadlock();
      RETURN_IF_ERROR(cluster.Run(task));
    }
    return absl::OkStatus();
  });
}

// All clusters are resident, and in each round each runs as far as it can.
absl::Status RunTogether(Grid& grid, std::deque<Cluster>& clusters, int host_threads) {
  std::vector<Cluster*> running;
  for (Cluster& cluster : clusters) {
    cluster.Start(std::ssize(running) * grid.launch.cluster);
    running.push_back(&cluster);
  }
  for (int idle = 0; !running.empty();) {
    if (idle == kMaxIdleRounds) return running.front()->Deadlock();
    // Polls take the turn, so a round of nothing else gains nothing from threads.
    const int workers = idle > 1 ? 1 : std::min(host_threads, static_cast<int>(running.size()));
    RETURN_IF_ERROR(grid.tasks.Run(std::ssize(running), workers, [&](int64_t task, int /*worker*/) {
      return running[task]->Run(task);
    }));
    idle = std::ranges::any_of(running, &Cluster::progressed) ? 0 : idle + 1;
    std::erase_if(running, [](const Cluster* cluster) { return cluster->done(); });
  }
  return absl::OkStatus();
}

void Accumulate(LaunchCounters& total, const LaunchCounters& part) {
  total.blocks_run += part.blocks_run;
  total.thread_instructions += part.thread_instructions;
  total.bank_conflicts += part.bank_conflicts;
  total.mma_instructions += part.mma_instructions;
  total.wgmma_instructions += part.wgmma_instructions;
  total.tensor_multiply_adds += part.tensor_multiply_adds;
  total.buffers.resize(part.buffers.size());
  for (size_t i = 0; i < part.buffers.size(); ++i) {
    for (const auto field : {&BufferTraffic::distinct_bytes, &BufferTraffic::accessed_bytes,
                             &BufferTraffic::vector_bytes, &BufferTraffic::sectors,
                             &BufferTraffic::sector_bytes_used}) {
      total.buffers[i].*field += part.buffers[i].*field;
    }
  }
}

}  // namespace

int64_t SampledClusters(const KernelLaunch& launch, int64_t sample_blocks) {
  if (sample_blocks <= 0 || launch.cooperative) return ClustersIn(launch);
  // Two at least: the first and the last.
  const int64_t wanted = std::max<int64_t>((sample_blocks - 1) / launch.cluster + 1, 2);
  return std::min(wanted, ClustersIn(launch));
}

absl::StatusOr<LaunchCounters> RunGrid(Grid& grid, int64_t clusters, int host_threads) {
  const bool together = grid.launch.cooperative;
  std::deque<Cluster> resident;
  while (std::ssize(resident) < (together ? clusters : std::min<int64_t>(clusters, host_threads))) {
    resident.emplace_back(grid);
  }
  RETURN_IF_ERROR(together ? RunTogether(grid, resident, host_threads)
                           : RunInTurn(grid, resident, clusters));
  LaunchCounters total;
  for (Cluster& cluster : resident) Accumulate(total, cluster.counters());
  return total;
}

}  // namespace cinn_like::sim
