#include "runtime/sim/machine/warp.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/sim/machine/cluster.h"

namespace cinn_like::sim {
namespace {

// The widest access, so that each lane's frame is aligned for all.
constexpr int64_t kFrameAlignment = 32;

}  // namespace

Warp::Warp(Block& block, int index)
    : block_(block),
      kernel_(block.grid().kernel),
      index_(index),
      constants_(kernel_.constants.data()),
      registers_(kernel_.register_words),
      local_memory_((kernel_.local_bytes + kFrameAlignment - 1) / kFrameAlignment *
                    kFrameAlignment * kLanes) {}

void Warp::Start() {
  const int threads = std::min(kLanes, block_.grid().threads_per_block() - thread(0));
  live_ = kAllLanes >> (kLanes - threads);
  paths_.assign(1, {kernel_.ops.data(), live_});
  for (const Slot slot : kernel_.uninitialized) registers_[slot] = {{}, WhollyUndefined(kAllLanes)};
  local_memory_.Reset();
  wgmma_ = {};
  instructions_ = thread_instructions_ = 0;
  polls_ = previous_polls_ = 0;
}

bool Warp::Run() {
  bool ran = false;
  while (const std::optional<Path> path = TakeNextPath()) {
    RunPath(*path);
    ran = true;
  }
  return ran;
}

std::optional<Path> Warp::TakeNextPath() {
  Path* next = nullptr;
  for (Path& path : paths_) {
    if (path.wait == Wait::kNone && (next == nullptr || path.op->rank < next->op->rank))
      next = &path;
  }
  if (next == nullptr || block_.cluster().stopped()) return std::nullopt;
  const Path taken = std::exchange(*next, paths_.back());
  paths_.pop_back();
  return taken;
}

void Warp::RunPath(Path path) {
  active_ = path.lanes;
  const Op* op = path.op;
  int64_t instructions = 0;
  for (;; ++op) {
    LaneMask lanes = path.lanes;
    if (op->guard != kNoSlot) {
      const LaneMask truth = ReadDefined(*op, op->guard, lanes, "decides a branch").true_lanes();
      lanes = active_ & (op->guard_negated ? ~truth : truth);
    }
    instructions += op->counted ? 1 : 0;
    if (wgmma_.issued > wgmma_.retired && lanes != 0 && !AvoidsWgmma(*op, lanes)) break;
    if (lanes != 0) op->run(*op, *this, lanes);
    if (active_ != path.lanes || (op->ends_block && !paths_.empty())) break;
  }
  if (active_ != 0) Park({op + 1, active_});
  thread_instructions_ += instructions * std::popcount(path.lanes);
  instructions_ += instructions;
  if (instructions_ > block_.grid().instruction_limit) {
    Fail(*op, FirstLane(path.lanes),
         absl::StrCat("endless loop: the warp has run over ", block_.grid().instruction_limit,
                      " instructions"));
  }
}

void Warp::Park(Path path) {
  active_ &= ~path.lanes;
  for (Path& other : paths_) {
    if (other.op != path.op || other.wait != path.wait) continue;
    other.lanes |= path.lanes;
    // Together they may meet the mask.
    if (path.wait == Wait::kMask) other.wait = Wait::kNone;
    return;
  }
  paths_.push_back(path);
}

void Warp::Jump(const Op& op, int target, LaneMask lanes) {
  Path path{&kernel_.ops[target], lanes};
  if (polls_ != 0 && path.op->rank <= op.rank) {
    if (polls_ == previous_polls_) {
      path.wait = Wait::kSpin;
    } else {
      block_.cluster().NoteProgress();
    }
    previous_polls_ = std::exchange(polls_, 0);
  }
  Park(path);
}

void Warp::Exit(const Op& op, LaneMask lanes) {
  active_ &= ~lanes;
  live_ &= ~lanes;
  Wake(Wait::kMask);
  block_.Exit(op, *this, lanes);
}

void Warp::Retry(const Op& op, LaneMask lanes, Wait wait) {
  if (op.counted) thread_instructions_ -= std::popcount(lanes);
  Park({&op, lanes, wait});
}

void Warp::Hold(const Op& op, LaneMask lanes, Wait wait) { Park({&op, lanes, wait}); }

void Warp::Wake(Wait wait) {
  for (auto path = paths_.begin(); path != paths_.end();) {
    if (path->wait != wait) {
      ++path;
      continue;
    }
    const Path woken{path->op, path->lanes};
    paths_.erase(path);
    Park(woken);
    path = paths_.begin();
  }
}

void Warp::Pass(LaneMask lanes) {
  for (Path& path : paths_) {
    if ((path.lanes & lanes) != 0) path = {path.op + 1, path.lanes};
  }
}

bool Warp::Converge(const Op& op, LaneMask lanes, const Lanes& members) {
  LaneMask named = 0;
  for (int lane = 0; lane < kLanes; ++lane) {
    named |= members[lane] & -static_cast<LaneMask>((lanes & kLaneBit[lane]) != 0);
  }
  const LaneMask outsiders =
      lanes & LanesWhere([&](int lane) { return (members[lane] & kLaneBit[lane]) == 0; });
  if (outsiders != 0) {
    Fail(op, FirstLane(outsiders), "member mask not met: it leaves out the thread's own lane");
    return false;
  }
  if ((named & live_ & ~lanes) == 0) return true;
  Retry(op, lanes, Wait::kMask);
  return false;
}

bool Warp::ConvergeWhole(const Op& op, LaneMask lanes) {
  if (lanes == kAllLanes) return true;
  if (live_ == kAllLanes) {
    Retry(op, lanes, Wait::kMask);
  } else {
    Fail(op, FirstLane(lanes), "member mask not met: the instruction needs all 32 lanes");
  }
  return false;
}

void Warp::FenceRegisters() {
  wgmma_.fenced = true;
  for (Word& word : registers_) word.origin.unfenced = false;
}

bool Warp::AvoidsWgmma(const Op& op, LaneMask lanes) {
  if (op.overlaps_wgmma) return true;
  const auto being_written = [&](Slot slot) { return Read(slot).origin.group > wgmma_.retired; };
  const auto being_read = [&](Slot slot) { return Read(slot).read_by_group > wgmma_.retired; };
  if (std::ranges::any_of(op.inputs, being_written)) {
    Fail(op, FirstLane(lanes),
         "an accumulator is used before the wgmma.wait_group that retires it");
  } else if (std::ranges::any_of(op.outputs, being_read)) {
    Fail(op, FirstLane(lanes),
         "a register of a wgmma's A is overwritten before the wgmma.wait_group that retires it");
  }
  return active_ != 0;
}

void Warp::NotePoll(uint64_t address, uint64_t value) {
  constexpr uint64_t kMultiplier = 0x9e3779b97f4a7c15;
  polls_ = std::rotl((std::rotl(polls_ * kMultiplier + address, 29) ^ value) * kMultiplier, 29) | 1;
}

void Warp::UseUndefined(const Op& op, int lane, absl::string_view use) {
  Cluster& cluster = block_.cluster();
  if (cluster.excuses_undefined()) return cluster.Taint();
  Fail(op, lane, absl::StrCat("undefined value ", use, cluster.UndefinedLoadHint()));
}

void Warp::Fail(const Op& op, int lane, absl::string_view message) {
  active_ = 0;
  block_.cluster().Fail(absl::StrCat(DescribeThread(block_.grid(), block_.index(), thread(lane)),
                                     ", PTX line ", op.line, ": ", message));
}

}  // namespace cinn_like::sim
