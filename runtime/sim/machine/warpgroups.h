// A block's warps in fours, which execute wgmma and setmaxnreg together.
#pragma once

#include <array>

#include "runtime/sim/machine/grid.h"
#include "runtime/sim/machine/warp.h"

namespace cinn_like::sim {

inline constexpr int kWarpsPerGroup = 4;

inline int WarpgroupOf(const Warp& warp) { return warp.index() / kWarpsPerGroup; }

class Warpgroups {
 public:
  void Start(const Grid& grid);

  // Holds the warp at `op`, and is true for the last of its warpgroup to come. That orders no
  // memory accesses.
  bool Meet(const Op& op, Warp& warp, LaneMask lanes);
  // Moves the four warps on.
  static void Release(Block& block, int warpgroup);

  // For a warpgroup that has met. It is released once the block's pool has the registers.
  void SetRegisters(const Op& op, Warp& warp, int registers, bool increase);

 private:
  struct Group {
    const Op* op = nullptr;
    int arrived = 0;
    // For each thread. It waits while it wants more than it has.
    int registers = 0;
    int wanted = 0;
  };

  std::array<Group, Gpu::kMaxThreadsPerBlock / kLanes / kWarpsPerGroup> groups_;
  // For each thread of one warpgroup.
  int spare_registers_ = 0;
};

}  // namespace cinn_like::sim
