// Weighted selections from a row that a block or a cluster holds, with its weights in registers and
// its ranks in shared memory. passes/cuda/print/ordering.cuh has the algorithm.
#pragma once

#include <map>
#include <vector>

#include "passes/cuda/rows/lower.h"

namespace cinn_like::cuda {

// The longest row for which a selection has a schedule.
int64_t LongestSelection(const Gpu& target);
// The ways in which blocks can hold a group's row in vectors of this width. Their rows are not set.
std::vector<RowSchedule> SelectionSchedules(const Group& group, const Gpu& target, int vector);
// What lowering relies on.
bool HoldsSelection(const Group& group, const Stage& stage, const RowSchedule& schedule);

// Of all a group's selections, for ranks that are spread as a normal distribution's are. Ranks that
// crowd together take more rounds.
struct SelectionCost {
  SelectionCost(const Group& group, const RowSchedule& schedule);

  // Of each thread.
  double instructions = 0;
  double shared_traffic = 0;
  int registers = 0;
  // The microseconds for which a block only waits.
  double stall = 0;
  int64_t shared_bytes = 0;
};

// The selections of one row.
class Selections {
 public:
  Selections(LoweringContext& context, const Group& group, const RowSchedule& schedule,
             const ThreadLayout& layout)
      : context_(context),
        b_(context.builder),
        group_(group),
        schedule_(schedule),
        layout_(layout) {}

  // Gives the points the ranks that earlier passes have stored, which so need no registers.
  void LoadRanks(int pass, const Batch& batch, std::vector<Point>& points) const;
  // What a pass has computed from loaded ranks, the later ones would otherwise compute again.
  void KeepValues(int pass, const Batch& batch, std::vector<Point>& points);
  // Takes all of a thread's points.
  void Take(int stage, std::vector<Point>& points);
  // Runs those that have taken their points, and returns whether there were any.
  bool Run(RowResults& results);

 private:
  Expr SlotOf(int64_t point) const;

  LoweringContext& context_;
  kir::Builder& b_;
  const Group& group_;
  const RowSchedule& schedule_;
  const ThreadLayout& layout_;
  // The buffer of each term that ranks a row.
  std::map<TermId, int> ranks_;
  std::map<TermId, std::vector<kir::Id>> kept_;
  std::optional<int> bins_;
  std::map<int, kir::Instruction> calls_;
};

}  // namespace cinn_like::cuda
