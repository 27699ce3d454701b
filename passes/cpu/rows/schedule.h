// How a group without dots maps to a CPU's tasks, loops and vector lanes. Like Schedule, it is
// plain data that lowering follows. Nothing in it depends on the number of threads, so no result
// does.
#pragma once

#include <cstdint>
#include <string>

namespace cinn_like {

struct CpuSchedule {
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
  // A task first turns the loads that run across its rows into a tile of scratch.
  bool transposes = false;
  // The tensors outgrow the caches, so loads are prefetched and stores go around them.
  bool streams = false;

  // Such as "16 rows a task, lanes along rows, 4 unrolled, keeping values".
  std::string ToString() const;
  bool operator==(const CpuSchedule&) const = default;
};

}  // namespace cinn_like
