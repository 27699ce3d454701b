#include "runtime/sim/machine/block.h"

#include <algorithm>
#include <bit>

#include "absl/strings/str_cat.h"
#include "runtime/sim/machine/cluster.h"

namespace cinn_like::sim {
namespace {

std::string DescribeIndex(int64_t index, const Dim3& size) {
  if (size.y == 1 && size.z == 1) return absl::StrCat(index);
  const Dim3 at = Coordinates(index, size);
  return absl::StrCat("(", at.x, ", ", at.y, ", ", at.z, ")");
}

}  // namespace

std::string DescribeThread(const Grid& grid, int64_t block, int thread) {
  return absl::StrCat("block ", DescribeIndex(block, grid.launch.grid), ", thread ",
                      DescribeIndex(thread, grid.launch.block));
}

Block::Block(Cluster& cluster, Grid& grid, int rank)
    : cluster_(cluster),
      grid_(grid),
      rank_(rank),
      shared_memory_(grid.shared_bytes()),
      shared_shadow_(grid.shared_bytes()),
      async_shadow_(grid.shared_bytes()) {
  for (int warp = 0; warp * kLanes < grid.threads_per_block(); ++warp)
    warps_.emplace_back(*this, warp);
  copies_.resize(warps_.size());
}

void Block::Start(int64_t index) {
  index_ = index;
  live_threads_ = grid_.threads_per_block();
  for (Warp& warp : warps_) warp.Start();
  shared_memory_.Reset();
  shared_shadow_.Reset();
  async_shadow_.Reset();
  mbarriers_.Reset();
  warpgroups_.Start(grid_);
  for (CopyGroups& copies : copies_) copies.Reset();
  ordering_.Start(index, grid_.launch.cluster);
  for (Barrier& barrier : barriers_) {
    if (barrier.op != nullptr) barrier = {};
  }
}

void Block::Arrive(const Op& op, Warp& warp, LaneMask lanes, const Arrival& arrival) {
  Barrier& barrier = barriers_[arrival.barrier];
  if (barrier.op == nullptr) barrier = {arrival, &op};
  const bool same_op_promised = arrival.aligned && arrival.count == 0;
  if (arrival.count != barrier.first.count || (same_op_promised && barrier.op != &op)) {
    return warp.Fail(op, FirstLane(lanes),
                     absl::StrCat("divergent barrier: other threads wait at the one on PTX line ",
                                  barrier.op->line));
  }
  barrier.tally.threads += std::popcount(lanes);
  barrier.tally.votes += std::popcount(arrival.votes & lanes);
  if (arrival.count != 0) {
    // A count is in whole warps, so the first live lane stands for those that are missing.
    if (FirstLane(lanes) == FirstLane(warp.live()))
      barrier.tally.threads += std::popcount(~warp.live());
    ordering_.Publish(cluster_.channels().Get(&barrier), warp.index(), lanes, Reach::kBlock);
  }
  if (arrival.waits) {
    barrier.waiting[warp.index()] |= lanes;
    warp.Hold(op, lanes);
  }
  OpenIfComplete(barrier);
}

void Block::OpenIfComplete(Barrier& barrier) {
  const bool whole_block = barrier.first.count == 0;
  if (barrier.tally.threads < (whole_block ? live_threads_ : barrier.first.count)) return;
  const int exited = grid_.threads_per_block() - live_threads_;
  const Knowledge released =
      whole_block ? Knowledge() : cluster_.channels().Get(&barrier).Observe();
  for (Warp& warp : warps_) {
    const LaneMask lanes = barrier.waiting[warp.index()];
    if (lanes == 0) continue;
    if (whole_block && barrier.first.aligned && exited > 0) {
      return warp.Fail(
          *barrier.op, FirstLane(lanes),
          absl::StrCat("divergent barrier: ", exited, " threads exited without reaching it"));
    }
    if (!whole_block) ordering_.Acquire(released, warp.index(), lanes, lanes == warp.live());
    tallies_[warp.index()] = barrier.tally;
    warp.Pass(lanes);
  }
  if (whole_block) ordering_.BlockBarrier();
  barrier = {};
  cluster_.OfferTurn();
}

void Block::SynchronizeLanes(Warp& warp, LaneMask lanes) {
  if (lanes == warp.live()) return ordering_.WarpBarrier(warp.index());
  Channel& channel = cluster_.channels().Get(&warp, lanes);
  ordering_.Publish(channel, warp.index(), lanes, Reach::kBlock);
  ordering_.Acquire(channel.Observe(), warp.index(), lanes, /*whole_warp=*/false);
}

void Block::Exit(const Op& op, Warp& warp, LaneMask lanes) {
  if (const LaneMask storing = lanes & copies(warp).Storing(); storing != 0)
    return warp.Fail(op, FirstLane(storing),
                     "the thread exits without a wait for its tensor store");
  live_threads_ -= std::popcount(lanes);
  for (Barrier& barrier : barriers_) {
    if (barrier.op != nullptr) OpenIfComplete(barrier);
  }
  if (live_threads_ == 0) mbarriers_.CheckAllCopiesAwaited(op, warp, FirstLane(lanes));
  cluster_.Exit(op, warp, lanes);
}

}  // namespace cinn_like::sim
