// Finds the integers behind a dequantised operand, however that is spelled.
#pragma once

#include <optional>

#include "passes/graph/rewriter.h"

namespace cinn_like {

inline bool IsByte(DType type) { return type == kI8 || type == kU8 || IsFloat8(type); }

// (steps - zero) * scale. All three have the operand's shape, and the last two may be kKeep.
struct Dequantized {
  // Of 8 bits. Floats have no zero point.
  NodeId steps;
  // Of any type. Its values are whole, and within the range of the steps' type.
  NodeId zero = kKeep;
  NodeId scale = kKeep;
};
// For a float32 or int32 node.
std::optional<Dequantized> AsDequantized(NodeId id, Rewriter& r);

// If the node is the same throughout each stretch of `length` on an axis, one element for each
// stretch. Otherwise, and for kKeep, kKeep.
NodeId OnePerStretch(NodeId id, int axis, Expr length, Rewriter& r);

// Whether maps and views make the node of a ScalarOp::kNibble, which is their first operand.
bool UnpacksNibbles(const Graph& graph, NodeId id);

// The least and the greatest element of 8-bit integers, of which there are some.
std::pair<int, int> RangeOfBytes(const Tensor& bytes);

// Packs the rows of an 8-bit [n, k], plus `offset`, as int32 [n / panel, k / (32 / bits), panel].
// Rows past n are zeros. With 4 bits, byte i of a word has its elements i and i + 4.
Tensor WordsInPanels(const Tensor& bytes, int offset, int bits, int panel);

// [x, n] as [panels, x, panel], with zeros past n. A weight becomes a constant.
NodeId ColumnsInPanels(NodeId id, int panel, Rewriter& r);

}  // namespace cinn_like
