#include "runtime/sim/machine/cluster.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "absl/strings/str_cat.h"

namespace cinn_like::sim {

Cluster::Cluster(Grid& grid) : grid_(grid) {
  for (int rank = 0; rank < grid.launch.cluster; ++rank) blocks_.emplace_back(*this, grid, rank);
  counters_.buffers.resize(grid.buffers.size());
}

void Cluster::Start(int64_t first_block) {
  for (Block& block : blocks_) block.Start(first_block + block.rank());
  channels_ = {};
  live_threads_ = grid_.launch.cluster * grid_.threads_per_block();
  status_ = absl::OkStatus();
  members_.assign(blocks_.size(), {});
  arrived_threads_ = phases_ = 0;
  released_ = {};
  undefined_load_ = nullptr;
  read_undefined_global_ = tainted_ = has_turn_ = false;
}

absl::Status Cluster::Run(int64_t task) {
  task_ = task;
  stopped_ = progressed_ = false;
  // Any other cluster stays the same task until it is done.
  if (grid_.launch.cooperative) has_turn_ = false;
  for (Block& block : blocks_) {
    for (Warp& warp : block.warps()) warp.Wake(Wait::kSpin);
  }
  for (bool ran = true; ran && !done();) {
    ran = false;
    for (Block& block : blocks_) {
      for (Warp& warp : block.warps()) ran |= warp.Run();
      if (block.ordering().clock() > Stamp::kMaxEpoch) {
        // Stamps have wrapped, so this replaces any race that they made up.
        return absl::ResourceExhaustedError(absl::StrCat(
            "block ", block.index(), " synchronized more than ", Stamp::kMaxEpoch, " times"));
      }
    }
  }
  if (done()) Finish();
  return status_;
}

void Cluster::Finish() {
  for (Block& block : blocks_) {
    ++counters_.blocks_run;
    for (const Warp& warp : block.warps())
      counters_.thread_instructions += warp.thread_instructions();
  }
  if (has_turn_) grid_.channels.Retain(std::exchange(channels_, {}));
}

absl::Status Cluster::Deadlock() {
  Warp* stuck = nullptr;
  Path worst;
  for (Block& block : blocks_) {
    for (Warp& warp : block.warps()) {
      for (const Path& path : warp.paths()) {
        if (stuck != nullptr && path.wait >= worst.wait) continue;
        stuck = &warp;
        worst = path;
      }
    }
  }
  static constexpr std::array kReasons = {
      "member mask not met: other lanes that it names never reach this instruction",
      "deadlock: setmaxnreg.inc asks for more registers than the block's other warps give up",
      "deadlock: the thread spins on memory that no running thread changes",
      "deadlock: the other warps of the warpgroup never reach this instruction",
      "deadlock: too few threads reach the barrier",
      "deadlock: too few threads arrive at the cluster's barrier",
      "deadlock: the block loops on memory that no running thread changes"};
  const bool needs_others = worst.wait == Wait::kSpin && !grid_.launch.cooperative;
  const std::string mbarriers = stuck->block().mbarriers().DescribeWaits();
  if (worst.wait == Wait::kSpin && !mbarriers.empty()) {
    stuck->Fail(*worst.op, FirstLane(worst.lanes), absl::StrCat("deadlock: ", mbarriers));
    return status_;
  }
  stuck->Fail(
      *worst.op, FirstLane(worst.lanes),
      absl::StrCat(kReasons[static_cast<int>(worst.wait)],
                   needs_others ? "; only a cooperative launch runs all blocks at once" : ""));
  return status_;
}

void Cluster::Fail(const std::string& message) {
  status_.Update(absl::FailedPreconditionError(message));
  stopped_ = true;
}

void Cluster::TakeTurn() {
  if (!std::exchange(has_turn_, true)) grid_.tasks.AwaitEarlier(task_);
}

void Cluster::OfferTurn() { stopped_ |= has_turn_ && grid_.launch.cooperative; }

void Cluster::Arrive(const Op& op, Warp& warp, LaneMask lanes) {
  Member& member = members_[warp.block().rank()];
  const LaneMask again = lanes & (member.arrived[warp.index()] | member.released[warp.index()]);
  if (again != 0) {
    return warp.Fail(op, FirstLane(again), "divergent barrier: a second arrival without a wait");
  }
  if (op.access.release) {
    warp.block().ordering().Publish(channels_.Get(&members_), warp.index(), lanes, Reach::kCluster);
  }
  member.arrived[warp.index()] |= lanes;
  arrived_threads_ += std::popcount(lanes);
  CompletePhaseIfReady();
}

void Cluster::CompletePhaseIfReady() {
  if (arrived_threads_ == 0 || arrived_threads_ < live_threads_) return;
  arrived_threads_ = 0;
  ++phases_;
  released_ = channels_.Get(&members_).Observe();
  for (Member& member : members_) member.released = std::exchange(member.arrived, {});
  for (Block& block : blocks_) {
    for (Warp& warp : block.warps()) warp.Wake(Wait::kClusterBarrier);
  }
}

void Cluster::Await(const Op& op, Warp& warp, LaneMask lanes) {
  Member& member = members_[warp.block().rank()];
  LaneMask& released = member.released[warp.index()];
  const LaneMask absent = lanes & ~(released | member.arrived[warp.index()]);
  if (absent != 0) {
    return warp.Fail(op, FirstLane(absent),
                     "deadlock: a wait at the cluster's barrier without an arrival");
  }
  if ((lanes & ~released) != 0) return warp.Retry(op, lanes, Wait::kClusterBarrier);
  released &= ~lanes;
  member.phases_seen = phases_;
  warp.block().ordering().Acquire(released_, warp.index(), lanes, lanes == warp.live());
}

void Cluster::Exit(const Op& op, Warp& warp, LaneMask lanes) {
  Member& member = members_[warp.block().rank()];
  progressed_ = true;
  live_threads_ -= std::popcount(lanes);
  arrived_threads_ -= std::popcount(member.arrived[warp.index()] & lanes);
  CompletePhaseIfReady();
  if (warp.block().live_threads() == 0 && member.phases_seen < member.phases_owed) {
    warp.Fail(op, FirstLane(lanes),
              "the block has exited while another may still use its shared memory: it must wait at "
              "the cluster's barrier first");
  }
}

bool Cluster::Visit(const Op& op, Warp& warp, int lane, const Block& owner) {
  const Member& visitor = members_[warp.block().rank()];
  if (owner.live_threads() == 0 || visitor.phases_seen == 0) {
    warp.Fail(
        op, lane,
        absl::StrCat("access to the shared memory of block ", owner.index(),
                     owner.live_threads() == 0
                         ? ", which has exited"
                         : ", which may not have started: wait at the cluster's barrier first"));
    return false;
  }
  // The owner must see out the phase in which the lane next arrives.
  const bool arrived = (visitor.arrived[warp.index()] & kLaneBit[lane]) != 0;
  int& owed = members_[owner.rank()].phases_owed;
  owed = std::max(owed, phases_ + (arrived ? 2 : 1));
  return true;
}

void Cluster::NoteUndefinedLoad(const Op& op, const std::string& place, bool global) {
  undefined_load_ = &op;
  undefined_place_ = place;
  read_undefined_global_ |= global;
}

std::string Cluster::UndefinedLoadHint() const {
  if (undefined_load_ == nullptr) return "";
  return absl::StrCat("; the last load of undefined bytes was from ", undefined_place_,
                      " on PTX line ", undefined_load_->line);
}

}  // namespace cinn_like::sim
