// Remembers the asynchronous accesses to a block's shared memory: copies into it, and the reads of
// wgmma and of tensor stores.
//
// Their bytes move at once, but each access lasts until its Completion. Another access that
// conflicts with it is a race unless its thread has acquired that, whatever the schedule was.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "runtime/sim/memory/address.h"
#include "runtime/sim/races/ordering.h"

namespace cinn_like::sim {

struct AsyncAccess {
  // An mbarrier counts as a write that never ends, so that nothing else may use its bytes.
  enum Kind : uint8_t { kCopy, kTensorCopy, kWgmma, kMbarrier };

  Kind kind = kCopy;
  int line = 0;
  Completion completion;
  // Those of the block's warps, and the last of its threads, found to follow the completion.
  uint32_t following_warps = 0;
  int following_thread = -1;

  // Completes "race: load of 4 bytes at ...".
  std::string Complaint() const;
};

class AsyncShadow {
 public:
  using Id = uint32_t;
  static constexpr Id kNone = 0;
  // A cp.async that its thread has waited for. The RaceShadow has it as that thread's write.
  static constexpr Id kLanded = 1;

  // The thread that makes a new access.
  struct Viewer {
    const Ordering& ordering;
    int thread = 0;
    bool in_block = true;
  };

  explicit AsyncShadow(int64_t bytes) : bytes_(bytes) {}

  void Reset();
  // Until the first Add, the other methods must not be called.
  bool in_use() const { return !accesses_.empty(); }
  Id Add(const AsyncAccess& access);

  // What stands in the way of an aligned read, or of a write; null if nothing does.
  const AsyncAccess* UnfinishedWrite(uint64_t offset, int bytes, const Viewer& viewer) {
    Id previous = kNone;
    for (uint64_t word = offset / 4; word * 4 < offset + bytes; ++word) {
      if (writes_[word] != previous && !Follows(viewer, writes_[word]))
        return &accesses_[writes_[word]];
      previous = writes_[word];
    }
    return nullptr;
  }
  const AsyncAccess* UnfinishedAccess(uint64_t offset, int bytes, const Viewer& viewer);

  using Writers = std::array<Id, kChunkBytes / 4>;
  Writers ChunkWriters(uint64_t offset) const {
    const Id* first = &writes_[offset / 4];
    return {first[0], first[1], first[2], first[3]};
  }

  // It takes the place of all earlier accesses to those bytes.
  void MarkWritten(uint64_t offset, int bytes, Id id);
  // For an ordinary store.
  void MarkStored(uint64_t offset, int bytes);
  void MarkChunkRead(uint64_t offset, int warpgroup, Id id) {
    if (warpgroup >= reads_.size()) reads_.resize(warpgroup + 1, std::vector<Id>(Chunks()));
    reads_[warpgroup][offset / kChunkBytes] = id;
  }

 private:
  size_t Chunks() const { return bytes_ / kChunkBytes + 1; }

  bool Follows(const Viewer& viewer, Id id) {
    if (id <= kLanded) return true;
    AsyncAccess& access = accesses_[id];
    if (viewer.in_block && ((access.following_warps >> viewer.thread / kLanes & 1) != 0 ||
                            access.following_thread == viewer.thread)) {
      return true;
    }
    return LookUp(viewer, access);
  }
  static bool LookUp(const Viewer& viewer, AsyncAccess& access);

  int64_t bytes_;
  std::vector<AsyncAccess> accesses_;
  // By word of four bytes.
  std::vector<Id> writes_;
  // By warpgroup and chunk. A warpgroup's reads end in order, so the last stands for all.
  std::vector<std::vector<Id>> reads_;
};

}  // namespace cinn_like::sim
