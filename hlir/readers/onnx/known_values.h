// Computes, while a model is read, the operands that decide shapes: from constants as tensors, and
// from open dimensions as expressions.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "hlir/graph.h"
#include "hlir/readers/onnx/symbolic_number.h"

namespace cinn_like {

class KnownValues {
 public:
  // `graph` may grow. `given` names the inputs whose values the user has given. Both outlive this.
  KnownValues(const Graph& graph, const std::set<std::string>& given)
      : graph_(graph), given_(given) {}

  // The value of a node that depends on constants alone. Each node is evaluated at most once.
  absl::StatusOr<Tensor> Of(NodeId id);
  // The elements of a node, if they are whole numbers that follow from constants and dimensions.
  absl::StatusOr<Shape> ExtentsOf(NodeId id);

  // Whether the node is computed from open dimensions, and otherwise from constants. It is cheap.
  bool IsShapeArithmetic(NodeId id);
  // An input whose elements keep Of and ExtentsOf from succeeding.
  std::optional<std::string> InputBehind(NodeId id);
  // Whether there is one, and the node would be known if the given inputs were constants.
  bool FollowsFromGivenInputs(NodeId id);
  // A measure of the work so far, in elements. Past a limit, no more is computed.
  int64_t steps() const { return steps_; }

 private:
  // What a node is computed from.
  struct Origin {
    // An input, or a node whose size is open or too large.
    std::optional<NodeId> obstacle;
    bool symbolic = false;
    // It takes more than given inputs and light arithmetic.
    bool needs_a_run = false;
  };
  // Numbers stand in for the tensor only if one of them depends on a dimension.
  struct Known {
    Tensor tensor;
    std::vector<SymbolicNumber> numbers;
  };

  const Origin& OriginOf(NodeId id);
  absl::StatusOr<const Known*> Resolve(NodeId id);
  // These need the values of the node's operands.
  absl::StatusOr<Known> Compute(const Node& node);
  absl::StatusOr<std::vector<SymbolicNumber>> ComputeNumbers(const Node& node) const;
  std::optional<std::vector<SymbolicNumber>> NumbersOf(NodeId id) const;

  const Graph& graph_;
  const std::set<std::string>& given_;
  std::vector<Origin> origins_;
  absl::flat_hash_map<NodeId, absl::StatusOr<Known>> values_;
  int64_t steps_ = 0;
};

}  // namespace cinn_like
