// How many blocks a schedule launches on the card that runs it.
//
// Most grids depend only on the tensors. A resident grid, whose blocks wait for each other or take
// turns at the tiles, must also fit the card, which need not be the one that it was planned for. So
// its size is an expression in `sms`, from UsableSms. On the planned card it is the schedule's own.
#pragma once

#include "hlir/target.h"
#include "passes/cuda/dots/tiling.h"
#include "passes/cuda/rows/schedule.h"

namespace cinn_like::cuda {

// The SMs that a resident grid may fill, as a size whose hint is the target's count. Its range is
// what the kernels must be right for; a larger card counts as the top of that range.
Expr UsableSms(const Gpu& target);

// The blocks along the rows, and those that share each row.
struct Grid {
  Expr rows = 1;
  Expr inner = 1;

  Expr blocks() const { return rows * inner; }
};

// For a group without dots. A cooperative grid has at most `blocks_per_sm` blocks for each SM.
Grid GridOf(const Group& group, const RowSchedule& schedule, Expr sms);

// The distance between the tiles that one block of a persistent tiling takes.
Expr PersistentBlocks(const DotShape& shape, const Tiling& tiling, Expr sms);
Expr BlocksOf(const DotShape& shape, const Tiling& tiling, Expr sms);

}  // namespace cinn_like::cuda
