// What the parts of a row group's lowering share.
#pragma once

#include <optional>

#include "passes/cuda/grid.h"
#include "passes/cuda/rows/all_reduce.h"
#include "passes/cuda/rows/rows.h"

namespace cinn_like::cuda {

// Where a thread is in a schedule.
struct ThreadLayout {
  ThreadLayout(kir::Builder& builder, const RowSchedule& schedule, Grid grid, Expr block);

  // Waits for all the threads of the blocks that share the row.
  void Meet(kir::Builder& builder) const;

  Grid grid;
  ThreadAxis row_axis;
  ThreadAxis inner_axis;
  Expr row_thread;
  Expr inner_thread;
  Expr row_block;
  Expr inner_block;
};

// The places along an inner axis that one thread visits together.
struct Batch {
  Expr length = 1;
  int vector = 1;
  std::vector<Place> places;
  // The step of the first vector; nothing for a row's head and tail.
  std::optional<Expr> first_step;
  // Shared memory has room to keep it.
  bool has_room = false;
};

// The steps of a row that shared memory has room for.
int64_t KeptSteps(const RowSchedule& schedule, Expr length);

// The loads of one tile of rows that pass through shared memory. Each function gives the points,
// which are those of each of the thread's rows in turn, their values.
class SharedLoads {
 public:
  SharedLoads(LoweringContext& context, const Group& group, const RowSchedule& schedule,
              const ThreadLayout& layout, Expr tile, absl::Span<const Place> rows)
      : context_(context),
        b_(context.builder),
        group_(group),
        schedule_(schedule),
        layout_(layout),
        tile_(tile),
        rows_(rows) {}

  // From memory in the first pass that needs it, and from its copy in the later ones.
  void LoadKept(TermId load, int pass, const Batch& batch, std::vector<Point>& points);
  void LoadTransposed(const std::vector<TermId>& loads, const Batch& batch,
                      std::vector<Point>& points, RowResults& results) const;

 private:
  LoweringContext& context_;
  kir::Builder& b_;
  const Group& group_;
  const RowSchedule& schedule_;
  const ThreadLayout& layout_;
  const Expr tile_;
  const absl::Span<const Place> rows_;
  absl::flat_hash_map<TermId, int> kept_;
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

// The points of one trip along a scan's axis, for each of a thread's rows in turn. Each warp has a
// stretch of the row to itself, of which its threads take one vector in each step.
struct ScanTrip {
  absl::Span<Point> points;
  int vector;
  // The rows' numbers, which are below `rows`, and this trip's among `trips`.
  absl::Span<const Place> own_rows;
  Expr rows, trip, trips;
};
// Gives each point the scan's result. `carries` has the fold of all earlier trips for each row.
void ScanPoints(kir::Builder& builder, const Group& group, int stage, const ThreadLayout& layout,
                const ScanTrip& trip, absl::Span<kir::Id> carries);

// Two rows, which take turns as the source and the result of a step of a sort.
struct KeyBanks {
  KeyRow Bank(Expr number) const { return {row.buffer, row.first + number * apart, row.padded}; }

  KeyRow row;
  Expr apart;
};

// Sorts one row's keys, by digits if radix_sort.h says so. Otherwise it merges them: first in
// registers, then in shared memory, and if the row is longer than that, in the workspace.
class RowSort {
 public:
  // `row` is below `rows`.
  RowSort(kir::Builder& builder, const Stage& stage, const RowSchedule& schedule,
          const ThreadLayout& layout, Expr row, Expr rows);

  // Where a pass puts the keys.
  const KeyRow& unsorted() const { return spilled_ ? spilled_->row : tile_.row; }
  // Returns where the least of them then are, in order.
  KeyRow Run() const;

 private:
  KeyRow SortTile(Expr first) const;
  KeyRow MergeRuns(const KeyBanks& banks, Expr length, int64_t run, bool in_block) const;
  void MergeOnce(const KeyRow& from, const KeyRow& to, Expr length, kir::Id log_run,
                 bool in_block) const;

  kir::Builder& b_;
  const Stage& stage_;
  const ThreadLayout& layout_;
  const int64_t tile_length_;
  // Of the power of two that holds the results. No run need be longer.
  const int log_wanted_;
  const int chunks_;
  const bool by_digits_;
  const Expr row_, rows_;
  KeyBanks tile_;
  std::optional<KeyBanks> spilled_;
};

}  // namespace cinn_like::cuda
