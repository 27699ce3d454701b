// The happens-before relation, on which the race checks rest.
//
// Each block has a clock that ticks whenever some of its threads synchronize, and an access is
// stamped with its thread and that clock. A barrier for a whole block or warp just records the
// time. All other synchronization (atomics, flags, barriers for a cluster or for some of a block's
// threads) goes through a Channel, the log of the releases made at one place. To acquire is to
// remember how long that log was, so its cost does not grow with the number of blocks.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <shared_mutex>
#include <unordered_map>
#include <utility>
#include <vector>

#include "runtime/sim/decoding/kernel.h"

namespace cinn_like::sim {

// Who made an access, and when. All zero stands for no access.
class Stamp {
 public:
  static constexpr uint32_t kMaxEpoch = (1U << 20) - 1;

  Stamp() = default;
  Stamp(uint64_t block, uint64_t thread, uint64_t epoch, const Access& access)
      : bits_(block << 33 | thread << 23 | epoch << 3 | static_cast<uint64_t>(access.reach) << 1 |
              (access.non_coherent ? 1 : 0)) {}

  bool empty() const { return bits_ == 0; }
  uint32_t block() const { return bits_ >> 33; }
  int thread() const { return static_cast<int>(bits_ >> 23 & 0x3ff); }
  uint32_t epoch() const { return bits_ >> 3 & kMaxEpoch; }
  Reach reach() const { return static_cast<Reach>(bits_ >> 1 & 3); }
  bool non_coherent() const { return (bits_ & 1) != 0; }

  // For the stamp of a warp's first thread.
  Stamp InLane(int lane) const { return Stamp(bits_ | static_cast<uint64_t>(lane) << 23); }
  Stamp NonCoherentIf(Stamp other) const { return Stamp(bits_ | (other.bits_ & 1)); }

  // 0 for one thread, 1 within a warp, 2 within a block and 3 between blocks.
  friend int Distance(Stamp a, Stamp b) {
    const uint64_t difference = a.bits_ ^ b.bits_;
    return int{difference >> 23 != 0} + int{difference >> 28 != 0} + int{difference >> 33 != 0};
  }

 private:
  explicit Stamp(uint64_t bits) : bits_(bits) {}

  uint64_t bits_ = 0;
};

class Channel;

// A point in a channel's log that stands for the end of an asynchronous operation.
struct Completion {
  // Null if nothing yet tells when it ends.
  const Channel* channel = nullptr;
  int64_t position = 0;
};

// The releases that some threads have acquired, directly or through others.
class Knowledge {
 public:
  // Keeps only what an acquire of that reach may rely on.
  void Join(const Knowledge& other, Reach reach = Reach::kDevice);
  // Whether the access precedes a release of at least the reach `needed`.
  bool Covers(Stamp access, Reach needed) const;
  bool Includes(Completion completion) const;
  // Of that completion and the earlier ones of its channel.
  static Knowledge Through(Completion completion);

 private:
  friend class Channel;
  struct Prefix {
    const Channel* channel;
    int64_t length;
    Reach reach;
  };

  void Add(Prefix prefix);

  std::vector<Prefix> prefixes_;
};

// The accesses that precede a release by some lanes of a warp.
struct Release {
  uint32_t block = 0;
  int warp = 0;
  LaneMask lanes = 0;
  // Accesses before these times: of those lanes, of their warp and of their block.
  uint32_t lane_epoch = 0;
  uint32_t warp_epoch = 0;
  uint32_t block_epoch = 0;
  Reach reach = Reach::kNone;

  // For an access by the same block.
  bool Covers(Stamp access) const;
};

// One host thread at a time may publish and observe, while others look up their knowledge.
class Channel {
 public:
  // `known` is what the releasing threads had acquired themselves.
  void Publish(const Release& release, const Knowledge& known);
  // Logs the end of an asynchronous operation, which releases nothing else.
  Completion Complete() { return {this, length_++}; }
  // Everything published so far.
  Knowledge Observe() const;
  bool Covers(Stamp access, int64_t length, Reach needed) const;

 private:
  struct Entry {
    int64_t position;
    Release release;
    // No release up to this one covers an access from this time on.
    uint32_t horizon;
  };

  mutable std::shared_mutex mutex_;
  std::unordered_map<uint32_t, std::vector<Entry>> by_block_;
  int64_t length_ = 0;
  Knowledge inherited_;
};

// The channels of some barriers and memory locations, each named by its host address.
class Channels {
 public:
  Channel* Find(const void* place, uint32_t variant = 0) const;
  Channel& Get(const void* place, uint32_t variant = 0);
  // A store that is not a read-modify-write ends the location's sequence of releases.
  void Restart(const void* place) { current_.erase({place, 0}); }
  // Keeps the channels of `other` alive, since knowledge of them has spread here.
  void Retain(Channels&& other);

 private:
  std::map<std::pair<const void*, uint32_t>, Channel*> current_;
  std::vector<std::unique_ptr<Channel>> all_;
};

// What is ordered before each thread of one block.
class Ordering {
 public:
  void Start(uint32_t block, int cluster_size);

  uint32_t clock() const { return clock_; }
  Stamp Now(int warp, const Access& access) const {
    return {block_, static_cast<uint64_t>(warp) * kLanes, clock_, access};
  }

  bool BeforeLastBarrier(Stamp access) const {
    return access.block() == block_ && access.epoch() < block_epoch_;
  }

  // Whether `earlier` and `now`, an access by this block, race if one of them is a write.
  bool Races(Stamp earlier, Stamp now) const {
    if (earlier.empty() || BeforeLastBarrier(earlier) || Distance(earlier, now) == 0) return false;
    return !Synchronized(earlier, now);
  }

  // Whether all threads of the warp, or this one thread, come after the completion.
  bool WarpFollows(int warp, Completion completion) const;
  bool ThreadFollows(int thread, Completion completion) const;

  // fence.proxy.async, and whether one lies between an ordinary write and `now`.
  void ProxyFence(int warp, LaneMask lanes);
  bool ProxyFenced(Stamp write, Stamp now) const;

  void BlockBarrier();
  void WarpBarrier(int warp);
  void Publish(Channel& channel, int warp, LaneMask lanes, Reach reach);
  // `whole_warp` says that `lanes` are all that the warp has left.
  void Acquire(const Knowledge& knowledge, int warp, LaneMask lanes, bool whole_warp);

  // A fence makes acquires of the strong reads before it, and releases of the strong writes after.
  void Fence(int warp, LaneMask lanes, const Access& fence);
  void StrongRead(int thread, const Access& access, const Channels& channels, const void* place);
  void StrongWrite(int thread, const Access& access, Channels& channels, const void* place);

 private:
  struct Thread {
    Knowledge known;
    // Seen by relaxed reads.
    Knowledge observed;
    // As of the last fence.
    std::optional<Release> fence;
    Knowledge known_at_fence;
  };

  struct ProxyFenceRecord {
    Release release;
    Knowledge known;
  };

  bool Synchronized(Stamp earlier, Stamp now) const;
  Release ReleaseBy(int warp, LaneMask lanes, Reach reach) const;
  Knowledge KnownTo(int warp, LaneMask lanes) const;

  uint32_t block_ = 0;
  int cluster_size_ = 1;
  uint32_t clock_ = 0;
  uint32_t block_epoch_ = 0;
  std::array<uint32_t, 32> warp_epochs_{};
  // A thread knows the union of its block's, its warp's and its own. Few have any of the last two.
  Knowledge block_known_;
  std::map<int, Knowledge> warp_known_;
  std::map<int, Thread> threads_;
  std::vector<ProxyFenceRecord> proxy_fences_;
};

}  // namespace cinn_like::sim
