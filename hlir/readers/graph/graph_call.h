// One node of the graph format, as the function that builds it sees it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "hlir/readers/graph/constant_syntax.h"
#include "hlir/readers/graph/graph_ops.h"

namespace cinn_like {

// A mistake is recorded in the builder and a harmless value returned, so that an op's function
// reads straight through.
struct GraphCall {
  const proto::Graph::Node& node;
  const GraphScope& scope;
  Builder& builder;
  // Builds one of the node's bodies from its inputs, and returns its outputs.
  absl::FunctionRef<Values(int, const Values&)> body;
  // Set by a node whose name is also that of a dimension from then on.
  std::optional<Expr>& size;

  template <typename T>
  T Checked(const absl::StatusOr<T>& result) const {
    if (!result.ok()) builder.Fail(result.status());
    return result.value_or(T{});
  }
  Expr Extent(const std::string& text, Expr fallback) const {
    return text.empty() ? fallback : Checked(ParseExtent(text, scope.dimensions));
  }
  Shape ShapeOf(const std::string& text) const {
    return Checked(ParseShape(text, scope.dimensions));
  }
  std::vector<int64_t> axes() const { return {node.axes().begin(), node.axes().end()}; }
  int AxisOr(int fallback) const { return node.has_axis() ? node.axis() : fallback; }

  // A name comes before a number that is spelled the same.
  bool IsLiteral(int index) const {
    return !scope.values.contains(node.args(index)) && IsNumber(node.args(index));
  }
  // If the operand is a number, it gets `literal_type`.
  Value Arg(int index, std::optional<DType> literal_type = {}) const {
    // Suggesting a name for each of many operands would take long.
    if (!builder.status().ok()) return builder.Fail(builder.status());
    const std::string& text = node.args(index);
    if (!IsLiteral(index)) {
      const absl::StatusOr<Value> value = scope.Find(text);
      return value.ok() ? *value : builder.Fail(value.status());
    }
    if (!literal_type) {
      return builder.Fail(BadInput("nothing gives ", text, " a type; make it a constant node"));
    }
    return builder.Constant(Tensor::FromScalar(Checked(ParseNumber(text, *literal_type))));
  }
  std::optional<Value> OptionalArg(int index, DType literal_type) const {
    return index < node.args_size() ? std::optional(Arg(index, literal_type)) : std::nullopt;
  }
  // The operands from `first` on, which share a type.
  std::vector<Value> Args(int first = 0) const {
    std::optional<DType> dtype;
    for (int i = first; i < node.args_size() && !dtype; ++i) {
      if (!IsLiteral(i)) dtype = Arg(i).dtype();
    }
    std::vector<Value> args;
    for (int i = first; i < node.args_size(); ++i) args.push_back(Arg(i, dtype));
    return args;
  }
};

}  // namespace cinn_like
