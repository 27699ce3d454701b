// The cp.async copies and the tensor stores of one warp that nothing has waited for yet. Each lane
// has its own groups of either.
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/sim/machine/warp.h"
#include "runtime/sim/memory/traffic.h"
#include "runtime/sim/races/ordering.h"

namespace cinn_like::sim {

class CopyGroups {
 public:
  void Reset();
  void Add(const Op& op, const Request& destinations);
  void Commit(LaneMask lanes);
  // Makes the copies of all but the `newest` committed groups their threads' own writes.
  void Await(Warp& warp, LaneMask lanes, uint32_t newest);
  // Leaves all the lanes' copies to whoever acquires `completion`.
  void EndAt(Warp& warp, LaneMask lanes, Completion completion);

  // A tensor store reads shared memory until the completion that this returns.
  Completion AddStore(Warp& warp, int lane);
  void CommitStores(LaneMask lanes);
  void AwaitStores(Warp& warp, LaneMask lanes, uint32_t newest);
  // The lanes that have a store which they have not waited for.
  LaneMask Storing() const;

 private:
  struct Copy {
    int line;
    Request destinations;
    Lanes groups;
  };

  void DropFinished();
  Completion EndOfStores(Warp& warp, int lane, uint32_t group) const;

  Lanes committed_{};
  std::vector<Copy> copies_;
  // Groups of stores are numbered from 1.
  struct StoreGroups {
    Lanes committed{};
    Lanes awaited{};
    Lanes last_used{};
  } stores_;
};

}  // namespace cinn_like::sim
