// What the parts of a row group's lowering share.
#pragma once

#include "passes/cuda/grid.h"
#include "passes/cuda/rows/all_reduce.h"
#include "passes/cuda/rows/rows.h"

namespace cinn_like::cuda {

// Where a thread is in a schedule.
struct ThreadLayout {
  ThreadLayout(kir::Builder& builder, const RowSchedule& schedule, Grid grid, Expr block);

  Grid grid;
  ThreadAxis row_axis;
  ThreadAxis inner_axis;
  Expr row_thread;
  Expr inner_thread;
  Expr row_block;
  Expr inner_block;
};

// A thread's accumulators for one stage across rows: one for each of its columns, in the order in
// which it visits them.
struct ColumnSums {
  int stage;
  std::vector<Accumulator> accumulators;
};

// Combines all blocks' column sums in a fixed order, and runs the stages that read them.
void FinishAcrossRows(LoweringContext& context, const Group& group, const RowSchedule& schedule,
                      const ThreadLayout& layout, std::vector<ColumnSums>& sums);

}  // namespace cinn_like::cuda
