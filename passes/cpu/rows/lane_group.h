// A group made ready for a CPU's loops: the axes that the lanes run along are written in runs, and
// its terms can be evaluated and its stages run at any spot.
#pragma once

#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "passes/cpu/rows/lane_axis.h"
#include "passes/cpu/rows/schedule.h"
#include "passes/kernel/point.h"

namespace cinn_like::cpu {

class LaneGroup;

// One vector of points.
class LanePoint final : public TermValues {
 public:
  // `results` must outlive the point.
  LanePoint(const LaneGroup& group, const Spot& row, const Spot& inner, const RowResults& results);

  kir::Id Mask() const override { return mask_; }
  // What a reduction over the inner axis takes from here.
  Contribution ContributionTo(const Stage& stage);

 private:
  kir::Id Exists(const Term& term) const override;
  kir::Id Result(const Term& term) const override;

  const LaneGroup* lane_group_;
  const RowResults* results_;
  Expr inner_;
  kir::Id inner_mask_;
  kir::Id mask_;
};

class LaneGroup {
 public:
  LaneGroup(LoweringContext& context, const Group& group, const CpuSchedule& schedule);

  LoweringContext& context() const { return context_; }
  kir::Builder& builder() const { return context_.builder; }
  const CpuSchedule& schedule() const { return schedule_; }
  // As it was given, and with its positions in runs.
  const Group& original() const { return original_; }
  const Group& group() const { return group_; }

  // The rows, or the inner axis of this length, whichever the lanes run along.
  const Runs& RunsOf(Expr length) const;
  // Whether the lanes of a vector may differ in this term.
  bool Varies(const Term& term) const { return varies_[&term - group_.terms.data()]; }

  // The lengths of the inner axes that a pass visits, shortest first.
  std::vector<Expr> LengthsIn(int pass) const;
  // The numbers of the stages that run along one of them.
  std::vector<int> StagesIn(int pass, Expr length) const;
  // Those of the reductions that a pass makes for each row.
  std::vector<int> ReductionsIn(int pass) const;
  Accumulator NewAccumulator(int stage) const;

  // Computes what the pass needs along an inner axis and no lane changes, so that the loop over the
  // lanes' axis that follows finds it done.
  void Hoist(int pass, Expr length, const Spot& row, const Spot& inner,
             const RowResults& results) const;
  // Computes each of the pass's long functions at all the points before the next, since a processor
  // looks too short a way ahead to overlap whole points. The terms that are `given` have been set.
  void Interleave(int pass, Expr length, absl::Span<const TermId> given,
                  std::vector<LanePoint>& points) const;
  // Asks for the loads of the first pass along an inner axis, wherever a spot starts a cache line.
  void Prefetch(Expr length, const Spot& row, const Spot& inner) const;
  // A parallel loop, whose stores go around the caches if the schedule streams.
  void Parallel(Expr count, absl::FunctionRef<void(Expr)> body) const;

 private:
  void WriteInRuns(Expr symbol, Expr extent);
  std::vector<int> StreamedBuffers() const;

  LoweringContext& context_;
  const Group& original_;
  const CpuSchedule& schedule_;
  Group group_;
  // By the extent of the axis.
  absl::flat_hash_map<Expr, Runs> runs_;
  std::vector<bool> varies_;
};

// The values of the symbols at two spots.
Substitution SymbolsAt(const Spot& row, const Spot& inner);

}  // namespace cinn_like::cpu
