// Works out integer tensors that are computed from positions alone, as formulas in their indices.
// Exporters spell a plain causal mask with dozens of such ops.
#pragma once

#include <optional>

#include "passes/graph/rewriter.h"

namespace cinn_like {

// The element at `index` of an int64 or bool node, whose operands are in the rewriter. A bool has
// a formula only if it is provably 0 or 1. The element is what the formula wraps to in 64 bits.
std::optional<Expr> ElementAt(const Node& node, const Shape& index, const Rewriter& r);

inline bool CannotWrap(Expr formula) {
  return formula.range().min != Range().min && formula.range().max != Range().max;
}

// The index that a gather reads at `index`, counted from the start, if that is provably in range.
std::optional<Expr> GatheredIndex(const Node& gather, const Shape& index, const Rewriter& r);

}  // namespace cinn_like
