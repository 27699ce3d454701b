// Finds the memory that a warp's addresses refer to, and checks that they may.
#pragma once

#include <cstdint>
#include <string>

#include "runtime/sim/machine/cluster.h"
#include "runtime/sim/memory/traffic.h"

namespace cinn_like::sim {

// A buffer, a block's shared memory or a warp's local memory.
struct Region {
  Memory* memory = nullptr;
  // Null where races are impossible.
  RaceShadow* shadow = nullptr;
  // Set for global and for shared memory.
  Buffer* buffer = nullptr;
  Block* owner = nullptr;

  // Such as "buffer 'x'".
  std::string Name() const;
  // Such as "offset 64 of buffer 'x'", for an offset in `memory`.
  std::string Place(uint64_t offset) const;
};

// Splits one op's accesses by region. Nearly always there is just one.
class RegionSplitter {
 public:
  // `verb` is such as "load", "store" or "atomic"; all but "load" write.
  RegionSplitter(const Op& op, Warp& warp, LaneMask lanes, absl::string_view verb)
      : RegionSplitter(op, warp, lanes, verb, op.access, 0, op.immediate) {}
  // For an op with several addresses: this one is at `offset` from the two inputs at `input`.
  RegionSplitter(const Op& op, Warp& warp, LaneMask lanes, absl::string_view verb,
                 const Access& access, int input, uint64_t offset);

  // Moves to the next region, checks its request and counts it. False at the end or after a fault.
  bool Next();
  // The one Next of an op whose lanes must all address their own block's shared memory.
  bool NextInOwnBlock();
  const Access& access() const { return access_; }
  const Region& region() const { return region_; }
  const Request& request() const { return request_; }

  // Reports a fault in the lane's access, as in "misaligned load of 4 bytes at offset 2 of ...".
  void Fail(int lane, absl::string_view before, absl::string_view after) const;

 private:
  bool EnterGlobal(uint64_t tag);
  bool EnterShared(uint32_t rank_field);
  bool EnterLocal();
  // Makes the request's offsets from `base`, and checks that they lie within a range.
  bool Locate(uint64_t base, uint64_t first, uint64_t extent);

  const Op& op_;
  Warp& warp_;
  Access access_;
  LaneMask remaining_;
  absl::string_view verb_;
  // Generic ones, whatever the op's space.
  PerLane<uint64_t> addresses_;
  Region region_;
  Request request_;
};

}  // namespace cinn_like::sim
