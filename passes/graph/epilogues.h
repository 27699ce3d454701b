// Follows what a graph does to the columns of a product with constant weights.
#pragma once

#include <vector>

#include "passes/graph/rewriter.h"

namespace cinn_like {

class Epilogues {
 public:
  explicit Epilogues(const Graph& graph);

  // Whether `id` multiplies a matrix of floats by constants with several columns.
  bool HasWeights(NodeId id) const;
  // The only reader of `id`, or kKeep.
  NodeId Next(NodeId id) const;
  // The operand beside `x` in the binary map `id`, if it is the same constants in every row; else
  // kKeep.
  NodeId ColumnOperand(NodeId id, NodeId x) const;

 private:
  const Graph& graph_;
  const std::vector<bool> constant_;
  const std::vector<bool> attending_;
};

// Copies a node that is a few ops from constants, although the rewriter may not have come to it
// yet. kKeep if they are too many.
NodeId CopyAhead(const Graph& graph, NodeId id, Rewriter& r);

// One row of a ColumnOperand, as a vector in the new graph.
NodeId FirstRow(const Graph& graph, NodeId columns, Rewriter& r);

// `vector` along one axis of `shape`.
NodeId Spread(NodeId vector, const Shape& shape, size_t axis, Rewriter& r);

}  // namespace cinn_like
