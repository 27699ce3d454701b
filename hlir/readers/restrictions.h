// A model's inputs often promise more than its nodes can take: two dimensions have different names
// but are added to each other, or a length is cut to the size of a table and then used in full.
// These are guesses at what the model requires, to be tried when a node does not fit.
#pragma once

#include <utility>
#include <vector>

#include "hlir/op.h"

namespace cinn_like {

// Symbols, each with what replaces it: itself in a narrower range, another extent or a size. They
// apply one after another.
using Restriction = std::vector<std::pair<Expr, Expr>>;

Expr Restricted(Expr extent, const Restriction& restriction);

// What may do in place of fixing a symbol at a size: that it is a multiple of that size or of a
// divisor. The mildest come first.
Restriction MultiplesInsteadOf(const Restriction::value_type& replacement);

// For a node whose operands have, or hold, these shapes. The mildest come first.
std::vector<Restriction> GuessRestrictions(const std::vector<Shape>& shapes);

}  // namespace cinn_like
