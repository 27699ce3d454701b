// A thread block: its warps, its shared memory and its barriers.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "runtime/sim/machine/copy_groups.h"
#include "runtime/sim/machine/grid.h"
#include "runtime/sim/machine/mbarriers.h"
#include "runtime/sim/machine/warp.h"
#include "runtime/sim/machine/warpgroups.h"
#include "runtime/sim/races/async_shadow.h"

namespace cinn_like::sim {

class Cluster;

// What some lanes bring to one of the block's barriers.
struct Arrival {
  int barrier = 0;
  // The threads that take part; 0 for all.
  int count = 0;
  // All threads promise to execute this very instruction, as __syncthreads() requires.
  bool aligned = false;
  // False for bar.arrive.
  bool waits = true;
  // For bar.red: the lanes whose predicate is true.
  LaneMask votes = 0;
};

// One object runs many blocks of a launch in turn, to reuse its storage.
class Block {
 public:
  static constexpr int kBarriers = 16;

  struct Tally {
    int threads = 0;
    int votes = 0;
  };

  Block(Cluster& cluster, Grid& grid, int rank);

  void Start(int64_t index);

  Cluster& cluster() const { return cluster_; }
  Grid& grid() const { return grid_; }
  // In the grid and in the cluster.
  int64_t index() const { return index_; }
  int rank() const { return rank_; }
  int live_threads() const { return live_threads_; }
  std::deque<Warp>& warps() { return warps_; }
  Memory& shared_memory() { return shared_memory_; }
  RaceShadow& shared_shadow() { return shared_shadow_; }
  AsyncShadow& async_shadow() { return async_shadow_; }
  Ordering& ordering() { return ordering_; }
  Mbarriers& mbarriers() { return mbarriers_; }
  Warpgroups& warpgroups() { return warpgroups_; }
  CopyGroups& copies(const Warp& warp) { return copies_[warp.index()]; }

  void Arrive(const Op& op, Warp& warp, LaneMask lanes, const Arrival& arrival);
  // Of the last barrier that the warp passed.
  Tally tally(const Warp& warp) const { return tallies_[warp.index()]; }
  // For lanes that have converged on bar.warp.sync.
  void SynchronizeLanes(Warp& warp, LaneMask lanes);
  void Exit(const Op& op, Warp& warp, LaneMask lanes);

 private:
  struct Barrier {
    // The first arrival, and its op.
    Arrival first;
    const Op* op = nullptr;
    Tally tally;
    // By warp.
    std::array<LaneMask, 32> waiting{};
  };

  void OpenIfComplete(Barrier& barrier);

  Cluster& cluster_;
  Grid& grid_;
  int rank_;
  int64_t index_ = 0;
  int live_threads_ = 0;
  std::deque<Warp> warps_;
  Memory shared_memory_;
  RaceShadow shared_shadow_;
  AsyncShadow async_shadow_;
  Ordering ordering_;
  Mbarriers mbarriers_;
  Warpgroups warpgroups_;
  // By warp.
  std::vector<CopyGroups> copies_;
  std::array<Barrier, kBarriers> barriers_;
  std::array<Tally, 32> tallies_;
};

// Such as "block 3, thread 17", with coordinates if the launch has several dimensions.
std::string DescribeThread(const Grid& grid, int64_t block, int thread);

}  // namespace cinn_like::sim
