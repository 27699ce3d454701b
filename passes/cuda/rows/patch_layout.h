// Where a patch with its halo lies in shared memory, and which threads copy which of its cells. A
// cell is one element of the image, with all of the block's channels.
#pragma once

#include <vector>

#include "passes/analysis/halo.h"
#include "passes/cuda/rows/schedule.h"

namespace cinn_like::cuda {

// What shared memory serves at once, from different banks.
inline constexpr int64_t kBankRowBytes = 128;

// For one source. All figures are in its elements.
struct PatchLayout {
  PatchLayout(const Halo& halo, const Halo::Source& source, const RowSchedule& schedule);

  // A warp's threads may be in several lines. The gaps put those lines in different banks.
  Expr Slot(Expr line, Expr column, Expr channel) const {
    return line * line_pitch + line / lines_per_thread * gap + column * cell_pitch + channel;
  }
  int64_t elements() const;
  // The vectors that each thread copies.
  int64_t copies() const {
    return DivideUp(lines, copying_lines) * DivideUp(vectors_per_line, copying_across);
  }

  int64_t lines;
  int64_t columns;
  int64_t channels;
  // The shift of the first column. If there are no channels, it is that of a whole vector.
  int64_t first_column;
  int64_t cell_pitch;
  int64_t line_pitch;
  int64_t lines_per_thread;
  int64_t gap = 0;
  // What a thread reads at a time: its channels, or if there are none, some neighbouring columns.
  int64_t read_lanes;

  // A thread stores vectors of so many channels, or if there are none, of columns.
  int64_t lanes;
  int64_t vectors_per_line;
  // The channels are not adjacent in memory, so neighbouring threads take neighbouring columns.
  bool transposes = false;
  // The copying threads as a rectangle.
  int64_t copying_lines = 1;
  int64_t copying_across = 1;
};

// The distance of one of a thread's rows from its first, in cells.
Shift CellOfRow(const Halo& halo, const RowSchedule& schedule, int64_t row);

// For each term of Halo::after, the last cell that must be read before a pixel needs it.
std::vector<Shift> LastCells(const Halo& halo);

}  // namespace cinn_like::cuda
