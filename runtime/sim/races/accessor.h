// Checks a warp's request for races, lane by lane, and records it.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>

#include "absl/strings/str_cat.h"
#include "runtime/sim/memory/region.h"

namespace cinn_like::sim {

// Such as "write by block 0, thread 3".
inline std::string Describe(const Grid& grid, const Conflict& conflict) {
  return absl::StrCat(conflict.is_write ? "write" : "read", " by ",
                      DescribeThread(grid, conflict.stamp.block(), conflict.stamp.thread()));
}

// The accesses of one op to one region, with the checks that loads, stores and atomics share.
class Accessor {
 public:
  Accessor(Warp& warp, const RegionSplitter& splitter)
      : access_(splitter.access()),
        warp_(warp),
        splitter_(splitter),
        region_(splitter.region()),
        ordering_(warp.block().ordering()),
        now_(ordering_.Now(warp.index(), access_)),
        cursor_(region_.shadow, ordering_, access_.bytes) {
    if (region_.owner != nullptr && region_.owner->async_shadow().in_use())
      async_ = &region_.owner->async_shadow();
  }

  // These return false after a fault.
  [[gnu::always_inline]] bool CheckRead(int lane, uint64_t offset) {
    if (async_ != nullptr &&
        !Admits(lane, async_->UnfinishedWrite(offset, access_.bytes, Viewer(lane))))
      return false;
    const Conflict conflict = cursor_.Read(offset, now_.InLane(lane));
    if (conflict.stamp.empty()) return true;
    ReportRace(lane, conflict);
    return false;
  }

  [[gnu::always_inline]] bool CheckWrite(int lane, uint64_t offset, const void* data) {
    if (async_ != nullptr) {
      if (!Admits(lane, async_->UnfinishedAccess(offset, access_.bytes, Viewer(lane))))
        return false;
      async_->MarkStored(offset, access_.bytes);
    }
    const Conflict conflict = cursor_.Write(offset, now_.InLane(lane));
    if (conflict.stamp.empty() || IsHarmless(conflict, offset, data)) return true;
    ReportRace(lane, conflict);
    return false;
  }

  // Starts a write to shared memory that lasts until the access `id` has completed.
  bool CheckAsyncWrite(int lane, uint64_t offset, AsyncShadow::Id id) {
    if (!Admits(lane, async_->UnfinishedAccess(offset, access_.bytes, Viewer(lane)))) return false;
    async_->MarkWritten(offset, access_.bytes, id);
    const Conflict conflict = cursor_.HandOver(offset, now_.InLane(lane));
    if (conflict.stamp.empty()) return true;
    ReportRace(lane, conflict);
    return false;
  }

  void SynchronizeRead(int lane, uint64_t offset, uint64_t value) {
    ordering_.StrongRead(warp_.thread(lane), access_, channels(), region_.memory->data() + offset);
    warp_.NotePoll(offset, value);
  }

  // Precedes the write itself.
  void SynchronizeWrite(int lane, uint64_t offset, const void* data) {
    ordering_.StrongWrite(warp_.thread(lane), access_, channels(), region_.memory->data() + offset);
    if (!Holds(offset, data)) warp_.block().cluster().NoteProgress();
  }

 private:
  AsyncShadow::Viewer Viewer(int lane) const {
    return {ordering_, warp_.thread(lane), region_.owner == &warp_.block()};
  }

  bool Admits(int lane, const AsyncAccess* unfinished) const {
    if (unfinished != nullptr) splitter_.Fail(lane, "race: ", unfinished->Complaint());
    return unfinished == nullptr;
  }

  Channels& channels() const {
    Block& block = warp_.block();
    return region_.buffer != nullptr ? block.grid().channels : block.cluster().channels();
  }

  bool Holds(uint64_t offset, const void* data) const {
    return std::memcmp(region_.memory->data() + offset, data, access_.bytes) == 0;
  }

  // Lanes of one warp may store the same value to the same place.
  bool IsHarmless(const Conflict& conflict, uint64_t offset, const void* data) const {
    return conflict.is_write && Distance(conflict.stamp, now_) <= 1 && access_.update == nullptr &&
           Holds(offset, data);
  }

  void ReportRace(int lane, const Conflict& conflict) const {
    const std::string other = Describe(warp_.block().grid(), conflict);
    if (now_.non_coherent() || conflict.stamp.non_coherent()) {
      splitter_.Fail(
          lane, "ld.global.nc of data that this launch writes: ", absl::StrCat(" and a ", other));
    } else {
      splitter_.Fail(lane, "race: ", absl::StrCat(" is not ordered after a ", other));
    }
  }

  const Access& access_;
  Warp& warp_;
  const RegionSplitter& splitter_;
  const Region& region_;
  Ordering& ordering_;
  Stamp now_;
  RaceShadow::Cursor cursor_;
  // Null unless this is shared memory that asynchronous operations have used.
  AsyncShadow* async_ = nullptr;
};

}  // namespace cinn_like::sim
