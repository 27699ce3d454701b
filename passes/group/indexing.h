// Index arithmetic on row-major positions. Maps and reshapes leave a position as it is, so only
// the other ops need any.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "hlir/indexing.h"

namespace cinn_like {

// Where the element at `position` of a view lies in its operand.
inline Expr PositionInOperand(const Node& view, const Shape& operand, Expr position) {
  return Flatten(OperandIndex(view, operand, Unflatten(position, view.type.shape)), operand);
}

// A concat that only turns a tensor around along an axis. Its element i is element (i + by) %
// extent of `whole`, which is a view that the graph does not hold.
struct Roll {
  Node whole;
  int axis;
  Expr by;
};
std::optional<Roll> AsRoll(const Graph& graph, const Node& node);

// How many rows a concat has, if each row holds a stretch of each part.
Expr RowsBeforeAxis(const Node& concat);

// For each axis of the node's result, the axis of that operand which it copies whole, or -1.
absl::InlinedVector<int, 6> SharedAxes(const Graph& graph, NodeId id, int operand);

// A stretch of a position's mixed-radix digits, moved to another place value:
// weight * ((position / stride) % size).
struct Digit {
  Expr stride;
  Expr size;
  Expr weight;
};
using Digits = absl::InlinedVector<Digit, 4>;

// Reads `expr` as a size plus disjoint digits of `position`, which runs over [0, extent).
// They come by ascending stride.
std::optional<Digits> DigitsOf(Expr expr, Expr position, Expr extent);

// A split of a tensor's elements into equal rows, by digits of their positions.
class RowSplit {
 public:
  // The symbol in which Create's `row` is written.
  static Expr Position(Expr elements) { return Expr::Index("position", elements); }
  // Succeeds if `row` sends the elements evenly to [0, rows).
  static std::optional<RowSplit> Create(Expr row, Expr elements, Expr rows);

  Expr row_length() const { return row_length_; }
  // The row that holds a position.
  Expr RowOf(Expr position) const;
  // The inverse: the position of a row's element number `inner`.
  Expr PositionOf(Expr row, Expr inner) const;

 private:
  Digits digits_;
  Expr row_length_ = 1;
};

}  // namespace cinn_like
