// The cp.async copies of one warp that nothing has waited for yet. Each lane has its own groups.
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

 private:
  struct Copy {
    int line;
    Request destinations;
    Lanes groups;
  };

  void DropFinished();

  Lanes committed_{};
  std::vector<Copy> copies_;
};

}  // namespace cinn_like::sim
