// A position such as `row / 49 * 12544 + row % 49` jumps every so often along its axis. Between the
// jumps lies a *run*, along which a loop needs no division and can take whole vectors.
#pragma once

#include <optional>

#include "absl/types/span.h"
#include "hlir/expr.h"
#include "hlir/indexing.h"
#include "passes/group/group.h"

namespace cinn_like::cpu {

// An axis as `count` runs of `length`, and the symbols for a run and a place within it.
struct Runs {
  // Two axes that are in runs at once need different names, since equal symbols are one.
  Runs(Expr extent, Expr length, absl::string_view name = "");

  Expr index() const { return which * length + within; }

  Expr count;
  Expr length;
  Expr which;
  Expr within;
  // The runs form lines of this many in turn, as the pixels of an image with its channels last do.
  Expr per_line = 1;
};

// Whether a position has a stride along `index`, or gives the lanes of every vector the same small,
// ascending offsets, as SpreadLanes needs for a load of nearby elements.
bool FillsVectors(Expr position, Expr index, int lanes);

// The length of runs along which the most of these positions have a stride. It divides the extent,
// and is the extent itself unless a shorter one helps and typically fills most of a vector.
Expr RunLength(absl::Span<const Expr> positions, Expr symbol, Expr extent, int lanes);

// The runs in which a group's lanes walk the axis of `symbol`. Its loads need not be unwrapped.
Runs RunsAlong(const Group& group, Expr symbol, Expr extent, int lanes);

}  // namespace cinn_like::cpu
