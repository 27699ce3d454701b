#include "passes/cpu/rows/split_results.h"

namespace cinn_like::cpu {

void SplitResults::StartPass(int pass, Expr parts) {
  pass_ = pass;
  parts_ = parts;
  for (int stage : group_.ReductionsIn(pass)) {
    tables_.try_emplace(stage, group_.builder(), kir::Buffer::kWorkspace,
                        group_.NewAccumulator(stage), parts * slots_);
  }
}

void SplitResults::Merge(Expr row) const {
  for (int stage : group_.ReductionsIn(pass_)) {
    const StateTable& table = tables_.at(stage);
    table.Put(row, table.Merged(group_.NewAccumulator(stage), row, slots_, parts_).state);
  }
}

RowResults SplitResults::Earlier(Expr row) const {
  RowResults results(group_.group().stages.size());
  for (int pass = 0; pass < pass_; ++pass) {
    for (int stage : group_.ReductionsIn(pass))
      results[stage].emplace(group_.NewAccumulator(stage)).state = Get(stage, 0, row);
  }
  return results;
}

}  // namespace cinn_like::cpu
