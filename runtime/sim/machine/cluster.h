// The blocks of one cluster, which take turns on one host thread. In a launch without clusters each
// block is a cluster of its own.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "runtime/sim/counters.h"
#include "runtime/sim/machine/block.h"
#include "runtime/sim/machine/grid.h"

namespace cinn_like::sim {

// One object runs many clusters of a launch in turn, and sums their counters.
class Cluster {
 public:
  explicit Cluster(Grid& grid);

  void Start(int64_t first_block);
  // Runs as the grid's task `task`, until no warp can go on by itself.
  absl::Status Run(int64_t task);
  bool done() const { return live_threads_ == 0; }
  // Whether the last Run did something that may let a spinning thread go on.
  bool progressed() const { return progressed_; }
  // The fault of a cluster that is not done and will never progress.
  absl::Status Deadlock();

  LaunchCounters& counters() { return counters_; }
  Block& block(int rank) { return blocks_[rank]; }
  // For the cluster's barriers and its shared memory.
  Channels& channels() { return channels_; }

  bool stopped() const { return stopped_; }
  bool failed() const { return !status_.ok(); }
  void Fail(const std::string& message);
  void NoteProgress() { progressed_ = true; }

  // Precedes every atomic or other strong access to global memory. It waits for all earlier tasks,
  // so such accesses happen in the same order with any number of host threads.
  void TakeTurn();
  // In a cooperative grid, ends this Run if it has the turn, so that what follows runs in parallel.
  void OfferTurn();

  // The cluster's barrier.
  void Arrive(const Op& op, Warp& warp, LaneMask lanes);
  void Await(const Op& op, Warp& warp, LaneMask lanes);
  void Exit(const Op& op, Warp& warp, LaneMask lanes);
  // Checks that the other block is sure to be running whenever the lane may make its access.
  bool Visit(const Op& op, Warp& warp, int lane, const Block& owner);

  void NoteUndefinedLoad(const Op& op, const std::string& place, bool global);
  std::string UndefinedLoadHint() const;
  // Whether an undefined value may be one that a skipped block would have written.
  bool excuses_undefined() const { return grid_.sampled && read_undefined_global_; }
  // Such a value has steered the cluster, so nothing that it stores from now on is defined.
  void Taint() { tainted_ = true; }
  bool tainted() const { return tainted_; }

 private:
  // A block's part in the cluster's barrier.
  struct Member {
    // By warp: the lanes that have arrived in this phase, and those yet to wait for the last.
    std::array<LaneMask, 32> arrived{};
    std::array<LaneMask, 32> released{};
    // How many phases some thread of the block has waited out, and how many it must before it
    // exits.
    int phases_seen = 0;
    int phases_owed = 0;
  };

  void CompletePhaseIfReady();
  void Finish();

  Grid& grid_;
  std::deque<Block> blocks_;
  Channels channels_;
  LaunchCounters counters_;
  int live_threads_ = 0;

  int64_t task_ = 0;
  absl::Status status_;
  bool stopped_ = false;
  bool progressed_ = false;
  bool has_turn_ = false;

  std::vector<Member> members_;
  int arrived_threads_ = 0;
  int phases_ = 0;
  // What the last complete phase released.
  Knowledge released_;

  const Op* undefined_load_ = nullptr;
  std::string undefined_place_;
  bool read_undefined_global_ = false;
  bool tainted_ = false;
};

}  // namespace cinn_like::sim
