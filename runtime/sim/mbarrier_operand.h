// Finds the mbarriers that an op's lanes name.
#pragma once

#include "runtime/sim/region.h"

namespace cinn_like::sim {

// Calls `use(barrier, lanes that name it)` for the address at `input`, until there is a fault.
template <typename Use>
void ForEachMbarrier(const Op& op, Warp& warp, LaneMask lanes, int input, Use use) {
  RegionSplitter splitter(op, warp, lanes, "mbarrier access",
                          {.space = op.access.space, .bytes = kMbarrierBytes}, input, 0);
  if (!splitter.NextInOwnBlock()) return;
  const PerLane<uint64_t>& offsets = splitter.request().offsets;
  while (lanes != 0 && !warp.block().cluster().failed()) {
    const int first = FirstLane(lanes);
    const LaneMask group =
        lanes & LanesWhere([&](int lane) { return offsets[lane] == offsets[first]; });
    lanes &= ~group;
    if (Mbarrier* barrier = warp.block().mbarriers().Find(op, warp, first, offsets[first]))
      use(*barrier, group);
  }
}

}  // namespace cinn_like::sim
