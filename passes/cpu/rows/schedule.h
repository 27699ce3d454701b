// How a group without dots maps to a CPU's tasks, loops and vector lanes. Nothing in it depends on
// the number of threads, so no result does.
#pragma once

#include <cstdint>
#include <string>

#include "passes/analysis/row_traits.h"
#include "passes/parameter.h"

namespace cinn_like::cpu {

// A piece of a row has accumulators of its own, so that no sum grows by many small steps.
inline constexpr int64_t kPointsInOneSum = 8192;
// Longer runs of one sum across rows, or along k, would lose accuracy.
inline constexpr int kMostTermsInOneSum = 576;

struct RowSchedule {
  // The lanes of a vector take neighbouring rows, rather than neighbouring points of one row.
  bool lanes_across_rows = false;
  // About this many rows make a task.
  int64_t rows_per_task = 1;
  // If not 0, tasks also share out the inner axis, about this many points each. Every pass is then
  // a parallel loop of its own, and partial results meet in the workspace.
  int64_t points_per_task = 0;
  // The vectors in one trip of the innermost loop.
  int unroll = 1;
  // Costly values wait in scratch for later passes.
  bool keeps_values = false;
  // A task first computes the costly values that are the same in all its rows, into scratch.
  bool shares_values = false;
  // A task first transposes the loads that run across its rows into a tile of scratch.
  bool transposes = false;
  // The tensors outgrow the caches, so loads are prefetched and stores are non-temporal.
  bool streams = false;
  // It follows from the rest: whether the later passes find a row in a cache.
  Residence residence = Residence::kStreamed;

  int64_t points_per_piece() const {
    return points_per_task > 0 ? std::min(points_per_task, kPointsInOneSum) : kPointsInOneSum;
  }

  // Such as "tasks of 16 rows, lanes along rows, 4 unrolled, keeping values".
  std::string ToString() const;
  void ForEachParameter(auto visit) {
    using enum Freedom;
    visit("lanes_across_rows", lanes_across_rows, kChosen);
    visit("rows_per_task", rows_per_task, kFree);
    visit("points_per_task", points_per_task, kFree);
    visit("unroll", unroll, kFree);
    visit("keeps_values", keeps_values, kFree);
    visit("shares_values", shares_values, kFree);
    visit("transposes", transposes, kChosen);
    visit("streams", streams, kFree);
  }
  bool operator==(const RowSchedule&) const = default;
};

}  // namespace cinn_like::cpu
