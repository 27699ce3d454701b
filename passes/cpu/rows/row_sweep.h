// Visits one row, with the lanes along it.
#pragma once

#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "passes/cpu/rows/lane_group.h"

namespace cinn_like::cpu {

// A buffer from which a term is read back: its slot for a place is `offset + place.slot`.
struct KeptTerm {
  TermId term;
  int buffer;
  Expr offset;
  // The pass that fills it, or -1 if that is done already.
  int pass = -1;
  // If set, it waits in the output that this stage will overwrite, at its position.
  const Stage* store = nullptr;
};

class RowSweep {
 public:
  explicit RowSweep(const LaneGroup& group);

  const LaneAxis& AxisOf(Expr length) const { return axes_.at(length); }
  // How many pieces of an axis make a task of a split schedule.
  int64_t pieces_per_task() const { return pieces_per_task_; }

  // Runs the stages of a pass along one inner axis, from piece `first` to below `limit`. Each
  // reduction leaves its result for those pieces in `results`.
  void Run(int pass, Expr length, Expr row, Expr first, Expr limit, RowResults& results) const;

  std::vector<KeptTerm> kept;
  // For each stage that sums columns across the rows, its table and the first of this task's slots.
  absl::flat_hash_map<int, std::pair<StateTable, Expr>> column_sums;

 private:
  void StartRun(int pass, Expr length, const LanePlace& row, const LanePlace& start,
                RowResults& results) const;
  void Scan(int stage, std::vector<Point>& points, kir::Id& carry) const;
  void Visit(int pass, Expr length, const LanePlace& row, absl::Span<const LanePlace> places,
             RowResults& results) const;

  const LaneGroup& group_;
  kir::Builder& b_;
  absl::flat_hash_map<Expr, LaneAxis> axes_;
  int64_t pieces_per_task_ = 1;
};

}  // namespace cinn_like::cpu
