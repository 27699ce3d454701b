// Brings a tile of an operand into a form that `multiply_tile` reads, and calls that.
#pragma once

#include <optional>

#include "passes/cpu/dots/dot_task.h"

namespace cinn_like::cpu {

struct OperandTile {
  int buffer;
  Expr start;
  // As in EvenLoad.
  Expr kept_step;
  Expr summed_step;
  // Where the panel lies that is likely to be read after the tile's last, if it is worth fetching.
  std::optional<Expr> next;
  // It holds the addresses of runs of `summed_step` terms.
  bool is_indirect = false;
  // For a right operand: scratch with the offset of each term's row, which replaces `summed_step`.
  std::optional<int> offsets;
  // Instead of `next`: where a whole tile like this one lies, to be fetched as this one is read.
  std::optional<Expr> next_tile;
};

// Leaves room for spare lanes. It is an odd number of cache lines, so that rows this far apart fall
// into different sets.
int64_t PitchFor(int64_t elements);

// The operand where it lies, the addresses of its runs, or else a patch or a copy in scratch, which
// is where its prologue runs.
OperandTile ReadTile(const DotTask& task, const TileOperand& operand, const Stretch& kept,
                     const Stretch& summed);

struct TileProduct {
  OperandTile left;
  OperandTile right;
  // Scratch, whose rows are `pitch` apart and have room for whole vectors.
  int sums;
  Expr pitch;
  Expr rows, columns, depth;
  // The product replaces the sums if this is 0, and is otherwise added to them.
  Expr step;
};
void Multiply(const DotTask& task, const TileProduct& product);

// Asks the cache for an element of a tile whose lines are `kept_step` apart. It need not exist.
void Fetch(const DotTask& task, const OperandTile& tile, Expr line, Expr element);

}  // namespace cinn_like::cpu
