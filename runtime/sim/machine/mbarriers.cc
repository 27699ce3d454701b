#include "runtime/sim/machine/mbarriers.h"

#include <cstdlib>
#include <set>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "runtime/sim/machine/cluster.h"

namespace cinn_like::sim {

void Mbarriers::Reset() {
  by_offset_.clear();
  failed_tests_.clear();
}

Mbarrier* Mbarriers::Find(const Op& op, Warp& warp, int lane, uint64_t offset) {
  const auto found = by_offset_.find(offset);
  if (found == by_offset_.end()) {
    warp.Fail(op, lane, absl::StrCat("no mbarrier has been initialized at offset ", offset));
    return nullptr;
  }
  const Ordering& ordering = warp.block().ordering();
  if (ordering.Races(found->second.initialized, ordering.Now(warp.index(), {}).InLane(lane))) {
    warp.Fail(op, lane,
              absl::StrCat("race: the use of the mbarrier at offset ", offset,
                           " is not ordered after its mbarrier.init"));
    return nullptr;
  }
  return &found->second;
}

void Mbarriers::Count(const Op& op, Warp& warp, int lane, Mbarrier& barrier, int64_t arrivals,
                      int64_t bytes) {
  barrier.missing_arrivals -= arrivals;
  barrier.missing_bytes -= bytes;
  if (barrier.missing_arrivals < 0 || std::abs(barrier.missing_bytes) > kMaxMbarrierCount) {
    return warp.Fail(
        op, lane,
        absl::StrCat("too many ", barrier.missing_arrivals < 0 ? "arrivals" : "bytes", " in phase ",
                     barrier.phase, " of the mbarrier at offset ", barrier.offset));
  }
  if (barrier.missing_arrivals != 0 || barrier.missing_bytes != 0) return;
  ++barrier.phase;
  barrier.missing_arrivals = barrier.expected_arrivals;
  barrier.released = barrier.channel->Observe();
  warp.block().cluster().NoteProgress();
}

bool Mbarriers::Test(const Op& op, Warp& warp, LaneMask lanes, Mbarrier& barrier, uint32_t parity) {
  if (barrier.phase % 2 == parity) {
    warp.NotePoll(barrier.offset, barrier.phase);
    failed_tests_[warp.index()] = {op.line, barrier.offset};
    return false;
  }
  failed_tests_.erase(warp.index());
  if (barrier.copy_phase < barrier.phase) barrier.unawaited_copy = nullptr;
  Knowledge acquired;
  acquired.Join(barrier.released, op.access.reach);
  warp.block().ordering().Acquire(acquired, warp.index(), lanes, lanes == warp.live());
  return true;
}

void Mbarriers::CheckAllCopiesAwaited(const Op& op, Warp& warp, int lane) const {
  for (const auto& [offset, barrier] : by_offset_) {
    if (barrier.unawaited_copy == nullptr) continue;
    return warp.Fail(op, lane,
                     absl::StrCat("the block exits without a wait for the tensor copy on PTX line ",
                                  barrier.unawaited_copy->line));
  }
}

std::string Mbarriers::DescribeWaits() const {
  std::vector<std::string> waits;
  std::set<uint32_t> described;
  for (const auto& [warp, test] : failed_tests_) {
    const auto found = by_offset_.find(test.offset);
    if (found == by_offset_.end() || !described.insert(test.offset).second) continue;
    const Mbarrier& barrier = found->second;
    waits.push_back(absl::StrCat("warp ", warp, " waits on PTX line ", test.line, " for phase ",
                                 barrier.phase, " of the mbarrier at offset ", test.offset,
                                 ", which lacks ", barrier.missing_arrivals, " arrivals and ",
                                 barrier.missing_bytes, " bytes"));
  }
  return absl::StrJoin(waits, "; ");
}

}  // namespace cinn_like::sim
