// The mbarrier objects in one block's shared memory.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "runtime/sim/machine/warp.h"
#include "runtime/sim/races/ordering.h"

namespace cinn_like::sim {

inline constexpr int kMbarrierBytes = 8;
// Of arrivals, and of bytes in one phase.
inline constexpr int64_t kMaxMbarrierCount = (1 << 20) - 1;

struct Mbarrier {
  uint32_t offset = 0;
  Stamp initialized;
  Channel* channel = nullptr;
  int64_t expected_arrivals = 0;

  // The current phase, from 0, and what it still waits for. Bytes may come before they are
  // expected.
  int64_t phase = 0;
  int64_t missing_arrivals = 0;
  int64_t missing_bytes = 0;
  // By the phases that are complete.
  Knowledge released;

  // The last tensor copy, until some thread has seen the end of its phase.
  const Op* unawaited_copy = nullptr;
  int64_t copy_phase = 0;
};

// The methods that take an op report faults through its warp.
class Mbarriers {
 public:
  void Reset();
  void Add(const Mbarrier& barrier) { by_offset_[barrier.offset] = barrier; }
  void Remove(uint32_t offset) { by_offset_.erase(offset); }
  // Null after a fault.
  Mbarrier* Find(const Op& op, Warp& warp, int lane, uint64_t offset);

  // Takes arrivals and bytes off what the phase waits for, and ends it if that is all.
  static void Count(const Op& op, Warp& warp, int lane, Mbarrier& barrier, int64_t arrivals,
                    int64_t bytes);
  // Whether the last phase of that parity is complete. If so, the lanes acquire what it released.
  bool Test(const Op& op, Warp& warp, LaneMask lanes, Mbarrier& barrier, uint32_t parity);

  // A copy that outlives its block would write into the next block's memory.
  void CheckAllCopiesAwaited(const Op& op, Warp& warp, int lane) const;
  // For a deadlock; empty if no warp's last test failed.
  std::string DescribeWaits() const;

 private:
  struct FailedTest {
    int line;
    uint32_t offset;
  };

  std::map<uint64_t, Mbarrier> by_offset_;
  // By warp.
  std::map<int, FailedTest> failed_tests_;
};

}  // namespace cinn_like::sim
