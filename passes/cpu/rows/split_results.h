// The workspace in which the tasks that share a row leave their partial results.
#pragma once

#include "absl/container/flat_hash_map.h"
#include "passes/cpu/rows/lane_group.h"

namespace cinn_like::cpu {

// A row is known by its slot, which may hold the lane.
class SplitResults {
 public:
  SplitResults(const LaneGroup& group, Expr slots) : group_(group), slots_(slots) {}

  // In this pass each row has that many parts, at least one.
  void StartPass(int pass, Expr parts);

  State Get(int stage, Expr part, Expr row) const {
    return tables_.at(stage).Get(part * slots_ + row);
  }
  void Put(int stage, Expr part, Expr row, const State& state) const {
    tables_.at(stage).Put(part * slots_ + row, state);
  }
  // Merges the parts of this pass's reductions in order, into the place of the first.
  void Merge(Expr row) const;
  // What the passes before this one have merged.
  RowResults Earlier(Expr row) const;

 private:
  const LaneGroup& group_;
  const Expr slots_;
  int pass_ = 0;
  Expr parts_;
  absl::flat_hash_map<int, StateTable> tables_;
};

}  // namespace cinn_like::cpu
