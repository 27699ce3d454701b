// A position such as `row / 49 * 12544 + row % 49` jumps every so often along its axis. Between the
// jumps lies a *run*, along which a loop needs no division and can take whole vectors.
#pragma once

#include <optional>

#include "absl/types/span.h"
#include "hlir/expr.h"
#include "hlir/indexing.h"

namespace cinn_like::cpu {

// An axis as `count` runs of `length`, and the symbols for a run and a place within it.
struct Runs {
  Runs(Expr extent, Expr length);

  Expr index() const { return which * length + within; }

  Expr count;
  Expr length;
  Expr which;
  Expr within;
  // The runs form lines of this many in turn, as the pixels of an image with its channels last do.
  Expr per_line = 1;
};

// Whether a position has a stride along `index`, or keeps each vector within one vector's length.
bool FillsVectors(Expr position, Expr index, int lanes);

// The length of runs along which the most of these positions have a stride. It divides the extent,
// and is the extent itself unless a shorter one helps and typically fills most of a vector.
Expr RunLength(absl::Span<const Expr> positions, Expr symbol, Expr extent, int lanes);
// The same, or where that leaves lanes to be gathered, a shorter length that does not.
Expr RunLengthOrShorter(absl::Span<const Expr> positions, Expr symbol, Expr extent, int lanes);
// Whether all of them fill vectors, in runs of this length.
bool FillVectors(absl::Span<const Expr> positions, Expr symbol, const Runs& runs, int lanes);

}  // namespace cinn_like::cpu
