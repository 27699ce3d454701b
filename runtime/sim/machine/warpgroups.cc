#include "runtime/sim/machine/warpgroups.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/sim/machine/block.h"

namespace cinn_like::sim {
namespace {

constexpr int kRegistersPerSm = 65536;
constexpr int kMaxRegisters = 256;
constexpr int kRegisterStep = 8;

}  // namespace

void Warpgroups::Start(const Grid& grid) {
  // Without a cubin, the most that a block of this size can start with.
  const int most = std::min(kRegistersPerSm / grid.threads_per_block(), kMaxRegisters);
  const int unrounded = grid.registers == 0 ? most : grid.registers + kRegisterStep - 1;
  groups_.fill({.registers = unrounded / kRegisterStep * kRegisterStep});
  spare_registers_ = 0;
}

bool Warpgroups::Meet(const Op& op, Warp& warp, LaneMask lanes) {
  if (!warp.ConvergeWhole(op, lanes)) return false;
  Group& group = groups_[WarpgroupOf(warp)];
  if (group.arrived > 0 && group.op != &op) {
    warp.Fail(op, 0,
              absl::StrCat("divergent warpgroup: other warps are at PTX line ", group.op->line));
    return false;
  }
  group.op = &op;
  group.arrived = (group.arrived + 1) % kWarpsPerGroup;
  warp.Hold(op, lanes, Wait::kWarpgroup);
  return group.arrived == 0;
}

void Warpgroups::Release(Block& block, int warpgroup) {
  for (int i = 0; i < kWarpsPerGroup; ++i)
    block.warps()[warpgroup * kWarpsPerGroup + i].Pass(kAllLanes);
}

void Warpgroups::SetRegisters(const Op& op, Warp& warp, int registers, bool increase) {
  Group& own = groups_[WarpgroupOf(warp)];
  if (increase ? registers < own.registers : registers > own.registers) {
    return warp.Fail(op, 0,
                     absl::StrCat("setmaxnreg cannot ", increase ? "raise " : "lower ",
                                  own.registers, " registers to ", registers));
  }
  own.wanted = registers;
  // One warp is enough to name the reason if the registers never come.
  warp.Rehold(Wait::kRegisters);
  const auto grant = [&](int index) {
    Group& group = groups_[index];
    if (group.wanted == 0 || group.wanted - group.registers > spare_registers_) return;
    spare_registers_ -= group.wanted - group.registers;
    group.registers = std::exchange(group.wanted, 0);
    Release(warp.block(), index);
  };
  grant(WarpgroupOf(warp));
  for (int index = 0; index < groups_.size(); ++index) grant(index);
}

}  // namespace cinn_like::sim
