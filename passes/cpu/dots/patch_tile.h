// Reads a tile of windows as a patch, and tells `multiply_tile` where each tap lies in that.
#pragma once

#include "passes/cpu/dots/operand_tile.h"

namespace cinn_like::cpu {

// The stretches must be whole channels and whole lines. As a right operand, the tile has columns
// for the halo too, whose results mean nothing: see PatchColumns.
OperandTile ReadPatch(const DotTask& task, const TileOperand& operand, const Stretch& kept,
                      const Stretch& summed);

// The columns of a product whose right operand is a patch, for a tile of results.
class PatchColumns {
 public:
  PatchColumns(const DotTask& task, const Patch& patch, const Stretch& columns);

  Expr count() const { return count_; }
  // Of the sums, in whole vectors.
  int64_t pitch() const { return pitch_; }
  // Returns scratch with the sums of the tile's own columns, in rows that are `dense_pitch` apart.
  int WithoutHalo(int sums, Expr rows, int64_t dense_pitch) const;

 private:
  const DotTask& task_;
  const Patch& patch_;
  const Stretch& columns_;
  Expr count_;
  int64_t pitch_;
};

}  // namespace cinn_like::cpu
