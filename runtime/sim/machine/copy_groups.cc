#include "runtime/sim/machine/copy_groups.h"

#include "runtime/sim/machine/block.h"
#include "runtime/sim/machine/cluster.h"

namespace cinn_like::sim {

void CopyGroups::Reset() {
  committed_ = {};
  copies_.clear();
  stores_ = {};
}

void CopyGroups::Add(const Op& op, const Request& destinations) {
  copies_.push_back({op.line, destinations, committed_});
}

void CopyGroups::Commit(LaneMask lanes) {
  for (const int lane : LanesOf(lanes)) ++committed_[lane];
}

void CopyGroups::Await(Warp& warp, LaneMask lanes, uint32_t newest) {
  Block& block = warp.block();
  const Stamp now = block.ordering().Now(warp.index(), {});
  for (Copy& copy : copies_) {
    Request& to = copy.destinations;
    const LaneMask landed = to.lanes & lanes & LanesWhere([&](int lane) {
                              return committed_[lane] - copy.groups[lane] > newest;
                            });
    to.lanes &= ~landed;
    RaceShadow::Cursor cursor(&block.shared_shadow(), block.ordering(), to.bytes);
    for (const int lane : LanesOf(landed)) {
      // It cannot conflict: any access since the copy began has been a fault.
      cursor.Write(to.offsets[lane], now.InLane(lane));
      block.async_shadow().MarkWritten(to.offsets[lane], to.bytes, AsyncShadow::kLanded);
    }
  }
  DropFinished();
}

void CopyGroups::EndAt(Warp& warp, LaneMask lanes, Completion completion) {
  AsyncShadow& shadow = warp.block().async_shadow();
  for (Copy& copy : copies_) {
    Request& to = copy.destinations;
    const AsyncShadow::Id id = shadow.Add({AsyncAccess::kCopy, copy.line, completion});
    for (const int lane : LanesOf(to.lanes & lanes))
      shadow.MarkWritten(to.offsets[lane], to.bytes, id);
    to.lanes &= ~lanes;
  }
  DropFinished();
}

Completion CopyGroups::AddStore(Warp& warp, int lane) {
  return EndOfStores(warp, lane, stores_.last_used[lane] = stores_.committed[lane] + 1);
}

void CopyGroups::CommitStores(LaneMask lanes) {
  for (const int lane : LanesOf(lanes)) ++stores_.committed[lane];
}

void CopyGroups::AwaitStores(Warp& warp, LaneMask lanes, uint32_t newest) {
  for (const int lane : LanesOf(lanes & Storing())) {
    if (stores_.committed[lane] - stores_.awaited[lane] <= newest) continue;
    stores_.awaited[lane] = stores_.committed[lane] - newest;
    warp.block().ordering().Acquire(
        Knowledge::Through(EndOfStores(warp, lane, stores_.awaited[lane])), warp.index(),
        kLaneBit[lane], /*whole_warp=*/false);
  }
}

LaneMask CopyGroups::Storing() const {
  return LanesWhere([&](int lane) { return stores_.awaited[lane] < stores_.last_used[lane]; });
}

Completion CopyGroups::EndOfStores(Warp& warp, int lane, uint32_t group) const {
  return {&warp.block().cluster().channels().Get(this, lane), group};
}

void CopyGroups::DropFinished() {
  std::erase_if(copies_, [](const Copy& copy) { return copy.destinations.lanes == 0; });
}

}  // namespace cinn_like::sim
