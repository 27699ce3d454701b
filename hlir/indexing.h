// Where the elements of a tensor lie, as formulas in their indices.
#pragma once

#include <optional>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "hlir/graph.h"

namespace cinn_like {

using Coordinates = absl::InlinedVector<Expr, 6>;

// 0, 1, ..., count - 1.
std::vector<int> InOrder(size_t count);

// Between coordinates and row-major positions.
Coordinates Unflatten(Expr position, const Shape& shape);
Expr Flatten(absl::Span<const Expr> coordinates, const Shape& shape);

// The element of its operand that a view or a reshape has at `index`.
Shape OperandIndex(const Node& node, const Shape& operand, absl::Span<const Expr> index);

// How far `position` moves with each step of `symbol`, if that is the same for all steps.
std::optional<Expr> StrideAlong(Expr position, Expr symbol);

// Visits once each quotient, remainder or other compound atom within these positions that is no
// size.
void ForEachIndexAtom(std::vector<Expr> positions, absl::FunctionRef<void(const Atom*)> visit);

}  // namespace cinn_like
