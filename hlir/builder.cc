#include "hlir/builder.h"

#include <utility>

#include "hlir/control_flow.h"

namespace cinn_like {

Type Value::type() const { return id_ < 0 ? Type{} : builder_->graph()[id_].type; }

Value Builder::Input(std::string name, DType dtype, Shape shape) {
  const std::string outer = std::exchange(name_, name);
  const Value input = Add(op::Parameter{std::move(name), {dtype, std::move(shape)}}, {});
  name_ = outer;
  return input;
}

Value Builder::Constant(Tensor value) { return Add(op::Constant{std::move(value)}, {}); }

Value Builder::Constant(DType dtype, double value) {
  return Constant(Tensor::FromScalar(Scalar::FromDouble(dtype, value)));
}

Value Builder::Iota(Expr extent, Expr start) { return Add(op::Iota{extent, start}, {}); }

Value Builder::Extent(Expr extent) {
  if (extent.is_constant())
    return Constant(Tensor::FromScalar(Scalar::FromInt(kI64, extent.value())));
  return Add(op::Reshape{}, {Iota(1, extent)});
}

void Builder::Output(std::string name, Value value) {
  if (value.builder_ != this) Fail(BadInput("output '", name, "' belongs to another builder"));
  if (status_.ok()) graph_.AddOutput(std::move(name), value.id());
}

Value Builder::Add(Op op, const std::vector<Value>& operands) {
  if (!status_.ok()) return {this, -1};
  std::vector<NodeId> ids;
  for (Value operand : operands) {
    if (operand.builder_ != this) return Fail(BadInput("an operand belongs to another builder"));
    ids.push_back(operand.id());
  }
  const absl::StatusOr<NodeId> id = graph_.Add(std::move(op), std::move(ids), name_);
  return id.ok() ? Value(this, *id) : Fail(id.status());
}

Value Builder::Fail(absl::Status error) {
  status_.Update(std::move(error));
  return {this, -1};
}

absl::StatusOr<Graph> Builder::Build() const {
  RETURN_IF_ERROR(status_);
  RETURN_IF_ERROR(Verify(graph_));
  if (nesting_ == nullptr) return graph_;
  if (nesting_->blocks[0].steps.empty()) return WithoutInnerValues(graph_);
  Graph graph = graph_;
  graph.SetNotes({.structure = std::make_shared<Block>(nesting_->blocks[0])});
  return graph;
}

Nesting& Builder::nesting() {
  if (nesting_ == nullptr) nesting_ = std::make_shared<Nesting>();
  return *nesting_;
}

}  // namespace cinn_like
