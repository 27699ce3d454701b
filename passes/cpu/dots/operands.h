// How a CPU can read the operands of a group of dots. Lowering relies on the strides here.
#pragma once

#include <optional>
#include <vector>

#include "passes/analysis/dot_traits.h"
#include "passes/cpu/dots/patch.h"
#include "passes/cpu/dots/tiling.h"

namespace cinn_like::cpu {

// An operand that is one load that steps evenly. It has the type of the sums, or 16 bits.
struct EvenLoad {
  TermId load = kNoTerm;
  // For a right operand this is from one panel to the next, and its columns are adjacent.
  Expr kept_step;
  Expr summed_step;
};

struct TileOperand : DotOperand {
  // The scores of an attention are computed transposed, so its keys are left and its queries right.
  // Few queries are left, and their keys are right only if those lie transposed.
  bool is_right = false;
  // If the multiplication reads it where it lies, rather than from a copy in scratch.
  std::optional<EvenLoad> in_place;
  // If set, it is not copied either. Each run of this many terms lies in one piece or is all zeros,
  // as a window's pixels are, and the multiplication is given the address of each. 0 stands for a
  // whole row.
  std::optional<int> addressed_run;
  // If set, it is overlapping windows. A tiling with `patches` reads it as one.
  std::optional<Patch> patch;
  // It is read from packed weights, of any type.
  bool is_in_panels = false;
  // If not 0, the rows are made of runs this long, as an image is of lines, within which all its
  // positions step evenly. A tile may start and end within one.
  Expr row_run = 0;
  // To evaluate one vector of it into scratch.
  double copy_instructions = 0;
};

struct OperandTraits {
  OperandTraits(const Group& given, int lanes);
  OperandTraits(const OperandTraits&) = delete;
  OperandTraits& operator=(const OperandTraits&) = delete;

  int panel() const { return PanelColumns(lanes); }
  // A tiling's `n` is a multiple of this.
  int column_unit() const {
    return column_run != 0 ? column_run : multiplies_lines ? lanes : panel();
  }
  // They use a right operand so briefly that its way from memory is what takes the time.
  bool has_few_rows() const { return dots.shape.m.range().max <= 16; }

  // An attention's lanes then run along its keys, since its queries would leave most of them idle.
  bool has_few_queries() const {
    return dots.softmax && dots.softmax->undropped == kNoTerm &&
           dots.shape.m.range().max <= lanes / 2;
  }

  // At most one operand has a patch.
  const Patch* patch() const;
  // Whether a tiling with or without `patches` multiplies the columns of a halo too.
  bool HasHaloColumns(bool patches) const { return patches && patch()->pixel_axis == Axis::kN; }

  int RunAlong(Axis axis) const {
    return axis == Axis::kK ? run : axis == Axis::kN ? column_run : 0;
  }

  // Its guarded loads do not wrap around.
  Group group;
  DotTraits dots;
  int lanes;
  // Few rows times columns that run along k in memory. Each result is then the product of two
  // lines, and nothing is transposed. No operand of such a matmul is right.
  bool multiplies_lines = false;
  // In the order of `dots.operands`.
  std::vector<TileOperand> operands;
  // A chain's biases and masks that lie along the keys, while its lanes run along the queries. Each
  // tile of them is transposed as a right operand's is.
  std::vector<TileOperand> score_inputs;
  // If not 0, k is made of runs this long, as a window is of its pixels' channels. Within one, all
  // positions step evenly. A tiling's `k` is whole runs.
  int run = 0;
  // The same for n, as an image is made of rows. A tiling's `n` is then whole runs, and not panels.
  int column_run = 0;
  // As TileOperand::row_run, for the epilogue's rows and columns.
  Expr stored_row_run = 0;
  Expr stored_column_run = 0;
};

}  // namespace cinn_like::cpu
