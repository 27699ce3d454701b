// Finds the mbarriers that an op's lanes name.
#pragma once

#include "runtime/sim/memory/region.h"

namespace cinn_like::sim {

// Calls `use(barrier, lanes that name it)` for the address at `input`, until there is a fault. It
// may be another block's only if that is allowed.
template <typename Use>
void ForEachMbarrier(const Op& op, Warp& warp, LaneMask lanes, int input, Use use,
                     bool in_any_block = false) {
  RegionSplitter splitter(op, warp, lanes, "mbarrier access",
                          {.space = op.access.space, .bytes = kMbarrierBytes}, input, 0);
  const bool roams = in_any_block && op.access.space == Space::kSharedCluster;
  while (roams ? splitter.Next() : splitter.NextInOwnBlock()) {
    const PerLane<uint64_t>& offsets = splitter.request().offsets;
    for (lanes = splitter.request().lanes; lanes != 0 && !warp.block().cluster().failed();) {
      const int first = FirstLane(lanes);
      const LaneMask group =
          lanes & LanesWhere([&](int lane) { return offsets[lane] == offsets[first]; });
      lanes &= ~group;
      if (Mbarrier* barrier =
              splitter.region().owner->mbarriers().Find(op, warp, first, offsets[first]))
        use(*barrier, group);
    }
  }
}

}  // namespace cinn_like::sim
