// A stable radix sort of one long row in the workspace, from the lowest digit of its keys' ranks
// up. The bound on the ranks says how many passes there are.
#pragma once

#include "passes/cuda/rows/lower.h"

namespace cinn_like::cuda {

// Whether the stage is such a sort. Merges serve where they move fewer bytes: for short rows, for
// wide ranks, and for the few least keys.
bool SortsByDigits(const Stage& stage, const RowSchedule& schedule);

// At the typical sizes.
struct RadixSortCost {
  RadixSortCost(const Stage& stage, const RowSchedule& schedule);

  // Of each thread.
  double instructions;
  // For each row: the bytes that it holds, those that move through L2, and those that go on to DRAM
  // if L2 has no room.
  double workspace_bytes, cache_bytes, memory_bytes;
  // The microseconds for which a block only waits.
  double stall;
  int64_t shared_bytes;
};

// The keys are in the first of the `banks`, for `row` among `rows`. Returns where they end up.
KeyRow SortByDigits(kir::Builder& builder, const Stage& stage, const ThreadLayout& layout,
                    const KeyBanks& banks, Expr row, Expr rows);

}  // namespace cinn_like::cuda
