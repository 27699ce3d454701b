// A group made ready for a CPU's loops: the axes that the lanes run along are written in runs, and
// its terms can be evaluated and its stages run at any place.
#pragma once

#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "passes/cpu/rows/lane_axis.h"
#include "passes/cpu/rows/schedule.h"
#include "passes/kernel/point.h"

namespace cinn_like::cpu {

class LaneGroup {
 public:
  LaneGroup(LoweringContext& context, const Group& group, const RowSchedule& schedule);

  LoweringContext& context() const { return context_; }
  kir::Builder& builder() const { return context_.builder; }
  const RowSchedule& schedule() const { return schedule_; }
  // As it was given, and with its positions in runs.
  const Group& original() const { return original_; }
  const Group& group() const { return group_; }

  // The rows, or the inner axis of this length, whichever the lanes run along.
  const Runs& RunsOf(Expr length) const;
  // Whether the lanes of a vector may differ in this term.
  bool Varies(const Term& term) const { return term.axes.Has(lane_axis_); }
  // One vector of points. `results` must outlive it.
  Point At(const LanePlace& row, const LanePlace& inner, const RowResults& results) const;

  // The lengths of the inner axes that a pass visits, shortest first.
  std::vector<Expr> LengthsIn(int pass) const;
  // The numbers of the stages that run along one of them.
  std::vector<int> StagesIn(int pass, Expr length) const;
  // Those of the reductions that a pass makes for each row.
  std::vector<int> ReductionsIn(int pass) const;
  Accumulator NewAccumulator(int stage) const;
  // The scans that a pass needs along an inner axis, and the total with which one starts.
  std::vector<int> ScansIn(int pass, Expr length) const;
  Accumulator NewCarry(int stage) const;

  // Computes what the pass needs along an inner axis and no lane changes, so that the loop over the
  // lanes' axis that follows finds it done.
  void Hoist(int pass, Expr length, const LanePlace& row, const LanePlace& inner,
             const RowResults& results) const;
  // Computes each of the pass's long functions at all the points before the next, since a processor
  // looks too short a way ahead to overlap whole points. The terms that are `given` have been set.
  void Interleave(int pass, Expr length, absl::Span<const TermId> given,
                  std::vector<Point>& points) const;
  // Asks for the loads of the first pass along an inner axis, wherever a place starts a cache line,
  // or for what lies so many bytes after those.
  void Prefetch(Expr length, const LanePlace& row, const LanePlace& inner,
                int64_t bytes_ahead = 0) const;
  // For lanes across rows: asks for what later steps will load of tensors that are narrow, as
  // packed weights are. A core's own prefetcher falls behind where each line takes many
  // instructions.
  void PrefetchColumns(Expr length, const LanePlace& rows, const LanePlace& step) const;
  // A parallel loop, whose stores are non-temporal if the schedule streams.
  void Parallel(Expr count, absl::FunctionRef<void(Expr)> body) const;

 private:
  void WriteInRuns(Expr symbol, Expr extent);
  std::vector<int> StreamedBuffers() const;

  LoweringContext& context_;
  const Group& original_;
  const RowSchedule& schedule_;
  const Axis lane_axis_;
  // Its terms have the lanes' axis only if they vary within a run.
  Group group_;
  // By the extent of the axis.
  absl::flat_hash_map<Expr, Runs> runs_;
};

// The values of the symbols at two places.
Substitution SymbolsAt(const LanePlace& row, const LanePlace& inner);

}  // namespace cinn_like::cpu
