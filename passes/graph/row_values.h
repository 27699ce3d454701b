// Recognises values that come from a reduction and are broadcast back over the same rows, as in the
// norms and softmax, however the views between are spelled.
#pragma once

#include <optional>
#include <vector>

#include "hlir/indexing.h"
#include "passes/graph/rewriter.h"

namespace cinn_like {

using Axes = std::vector<int>;

// No spelling of a statistic is longer than this, and the bound keeps the passes linear.
inline constexpr int kMaxSteps = 8;

// Whether it is no output, and has just so many readers.
inline bool IsPrivate(const Graph& graph, NodeId id, size_t readers = 1) {
  return graph.consumers(id).size() == readers && !graph.IsOutput(id);
}

// A value that every element of a row shares, and that comes from reducing that same row.
struct RowValue {
  NodeId reduction = kKeep;
  // The node that divides it by the row's length, if one does.
  std::optional<NodeId> mean;
  // The 16-bit type that it is then rounded to, if it is.
  std::optional<DType> rounding;
  Expr count = 1;
};

inline Shape OperandIndex(const Graph& graph, const Node& node, const Shape& index) {
  return OperandIndex(node, graph[node.operands[0]].type.shape, index);
}

// NaN if it is no repeated constant.
double SplatOf(const Graph& graph, NodeId id);

// Of a float type. Exporters hide a key with it.
inline Scalar LowestFinite(DType dtype) {
  return Scalar::FromBits(dtype, Scalar::Lowest(dtype).bits() - 1);
}

// A symbol for each axis.
Shape AnyIndex(const Shape& shape);

// Whether the node has its operand's rows, in their order.
bool KeepsRows(const Graph& graph, const Node& node);

// Whether the node has the rows of a dot, and is a few maps from that which read no reduction.
bool IsEpilogue(const Graph& graph, NodeId id);

// Looks through a cast from 16 bits to float32, which changes no value.
NodeId Unwidened(const Graph& graph, NodeId id);

// The sum in sum/count or sum*(1/count).
std::optional<NodeId> Dividend(const Graph& graph, const Node& node, Expr count);

// Follows an arbitrary element of `id` back to a reduction of `x` over `axes`. Arriving at the
// element's own row is the proof; shapes alone cannot tell rows from columns.
std::optional<RowValue> TraceRowValue(const Graph& graph, NodeId id, NodeId x, const Axes& axes);

// What `id` subtracts, if it is x less a reduction of its own rows by `combiner`.
std::optional<RowValue> Subtrahend(const Graph& graph, NodeId id, const Axes& axes,
                                   Combiner combiner, bool either_order);

// The maximum, if `weights` is exp(x - max(x)).
std::optional<RowValue> MatchExpSum(const Graph& graph, const Node& weights, const Axes& axes);

}  // namespace cinn_like
