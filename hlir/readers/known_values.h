// Computes, while a model is read, the operands that decide shapes.
#pragma once

#include "absl/container/flat_hash_map.h"
#include "hlir/graph.h"

namespace cinn_like {

class KnownValues {
 public:
  // `graph` must outlive this, and may grow.
  explicit KnownValues(const Graph& graph) : graph_(graph) {}

  // The value of a node that depends on constants alone. Each node is evaluated at most once.
  absl::StatusOr<Tensor> Of(NodeId id);

 private:
  // Needs the values of the node's operands.
  absl::StatusOr<Tensor> Compute(const Node& node) const;

  const Graph& graph_;
  absl::flat_hash_map<NodeId, Tensor> values_;
};

}  // namespace cinn_like
