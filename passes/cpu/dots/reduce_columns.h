// Reductions of the columns of a CPU's dots. Each task leaves the states of its tile's rows in the
// workspace, and a second loop merges them in order.
#pragma once

#include <vector>

#include "passes/cpu/dots/dot_task.h"
#include "passes/kernel/loops.h"

namespace cinn_like::cpu {

class ColumnReduction {
 public:
  ColumnReduction(LoweringContext& context, const OperandTraits& traits, const Tiling& tiling);

  // `result` is as for StoreTile.
  void AddTile(const DotTask& task, const Stretch& rows, const Stretch& columns,
               TileResult result) const;
  // After the loop over the tiles.
  void Finish() const;

 private:
  // For the stages with these numbers.
  std::vector<Accumulator> Start(const std::vector<int>& stages) const;
  // Over `count` points, which `at` gives in vectors, each with the mask of its lanes.
  std::vector<Accumulator> Reduce(const std::vector<int>& stages, Expr count, int batch,
                                  absl::FunctionRef<Point(Expr, kir::Id)> at) const;
  // The point of a row, or a vector of them, with the results of all its parts.
  Point Merged(const DotTask& task, const Stretch& rows, Expr row, kir::Id mask) const;
  Expr SlotOf(const DotTask& task, Expr part, Expr row) const;

  LoweringContext& context_;
  kir::Builder& b_;
  const OperandTraits& traits_;
  const DotTraits& dots_;
  const Tiling& tiling_;
  // The tiles that share a row.
  const Expr parts_;
  // One for each reduction, unless a row is finished by the task that has it.
  std::vector<StateTable> tables_;
};

}  // namespace cinn_like::cpu
