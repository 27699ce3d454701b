// What the parts of a CPU's dot kernel share: one task's place, and loops over its tile.
#pragma once

#include "absl/functional/function_ref.h"
#include "passes/cpu/dots/operands.h"
#include "passes/kernel/point.h"

namespace cinn_like::cpu {

// Indices on an axis, all of which exist.
struct Stretch {
  Axis axis;
  Expr first;
  Expr count;
  // No count is greater.
  int64_t most;
  // If not 0, the positions that will be needed step evenly within the axis's runs of this length.
  Expr run = 0;

  Stretch InRuns(Expr length) const { return {axis, first, count, most, length}; }
};

struct DotTask {
  // The stretch with this number, when the axis is cut into those of `length`.
  Stretch Cut(Axis axis, Expr number, int64_t length) const;
  // The point at these offsets into two stretches. It exists where `mask` holds.
  Point At(const Stretch& one, Expr along_one, const Stretch& other, Expr along_other,
           kir::Id mask) const;

  void Repeat(absl::string_view name, Expr count, absl::FunctionRef<void(Expr)> body) const;
  // Gives `body` the offset of each vector's first lane, and the mask of its lanes below `count`.
  void ForVectors(Expr count, absl::FunctionRef<void(Expr, kir::Id)> body) const;
  // The same along each line of a tile: `body` gets the line, the offset, the mask and the point.
  // The vectors of a line come in order. None crosses the end of a run, in which up to `unroll`
  // make a trip.
  void ForPoints(const Stretch& across, const Stretch& along, int unroll,
                 absl::FunctionRef<void(Expr, Expr, kir::Id, Point&)> body) const;
  // Gives `body` the line, the offset and the point at which each run of `along` starts.
  void ForRuns(const Stretch& across, const Stretch& along,
               absl::FunctionRef<void(Expr, Expr, Point&)> body) const;
  // Of the type in which the dots sum.
  int Scratch(Expr elements) const;

  LoweringContext& context;
  kir::Builder& b;
  const OperandTraits& traits;
  const Tiling& tiling;
  Expr batch;
};

// The sum of a product, by its number, at a row and a column of a tile, where a mask holds.
using TileResult = absl::FunctionRef<kir::Id(int, Expr, Expr, kir::Id)>;

// The point of the epilogue at a row and a column of a tile.
Point AtResult(const DotTask& task, const Stretch& rows, Expr row, const Stretch& columns,
               Expr column, kir::Id mask, TileResult result);

// Runs the epilogue over a tile.
void StoreTile(const DotTask& task, const Stretch& rows, const Stretch& columns, TileResult result);

}  // namespace cinn_like::cpu
