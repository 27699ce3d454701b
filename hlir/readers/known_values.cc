#include "hlir/readers/known_values.h"

#include <utility>
#include <vector>

#include "hlir/reference/evaluate.h"

namespace cinn_like {
namespace {

// Far above any shape arithmetic, and small enough to evaluate at once.
constexpr int64_t kMostElements = 1 << 20;

absl::Status OpenDimension(Expr extent) {
  return BadInput("it depends on ", extent.ToString(), ", which has no size; give it with --dims");
}

}  // namespace

absl::StatusOr<Tensor> KnownValues::Of(NodeId id) {
  std::vector<NodeId> pending = {id};
  while (!pending.empty()) {
    const NodeId next = pending.back();
    const size_t waiting = pending.size();
    if (!values_.contains(next)) {
      for (NodeId operand : graph_[next].operands) {
        if (!values_.contains(operand)) pending.push_back(operand);
      }
      if (pending.size() > waiting) continue;
      ASSIGN_OR_RETURN(Tensor value, Compute(graph_[next]));
      values_.emplace(next, std::move(value));
    }
    pending.pop_back();
  }
  return values_.at(id);
}

absl::StatusOr<Tensor> KnownValues::Compute(const Node& node) const {
  if (const auto* constant = node.As<op::Constant>()) return constant->value;
  if (const auto* input = node.As<op::Parameter>()) {
    return BadInput("it depends on the model's input '", input->name, "'");
  }
  for (Expr extent : node.type.shape) {
    if (!extent.is_constant()) return OpenDimension(extent);
  }
  if (const auto* iota = node.As<op::Iota>(); iota != nullptr && !iota->start.is_constant()) {
    return OpenDimension(iota->start);
  }
  if (node.type.elements().value() > kMostElements) {
    return BadInput("it depends on ", node.type.ToString(), ", which is too large to evaluate");
  }
  Graph step;
  std::vector<NodeId> operands;
  for (NodeId operand : node.operands) {
    ASSIGN_OR_RETURN(operands.emplace_back(), step.Add(op::Constant{values_.at(operand)}, {}));
  }
  ASSIGN_OR_RETURN(const NodeId result, step.Add(node.op, operands, node.name));
  step.AddOutput("value", result);
  ASSIGN_OR_RETURN(const NamedTensors outputs, Evaluate(step, {}));
  return outputs[0].tensor;
}

}  // namespace cinn_like
