// Builds a Graph through the functions of ops.h:
//
//   Builder b;
//   b.Output("y", Softmax(b.Input("x", kF16, {64, 1031}), /*axis=*/-1));
//   absl::StatusOr<Graph> graph = b.Build();
//
// The first error sticks and later calls do nothing, so that only Build needs checking.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "hlir/graph.h"

namespace cinn_like {

class Builder;
struct Nesting;
class SizeRequirements;

// A node of a Builder that must outlive it. After an error it may stand for no node, and then
// looks like a float32 scalar.
class Value {
 public:
  Builder& builder() const { return *builder_; }
  NodeId id() const { return id_; }
  Type type() const;
  DType dtype() const { return type().dtype; }
  Shape shape() const { return type().shape; }
  int rank() const { return type().rank(); }

 private:
  friend class Builder;
  Value(Builder* builder, NodeId id) : builder_(builder), id_(id) {}

  Builder* builder_;
  NodeId id_;
};

class Builder {
 public:
  Builder() = default;
  // Its ops accept shapes that fit at only some sizes. See size_requirements.h.
  explicit Builder(SizeRequirements* requirements) : requirements_(requirements) {}
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  Value Input(std::string name, DType dtype, Shape shape);
  Value Constant(Tensor value);
  // A scalar, rounded to `dtype`.
  Value Constant(DType dtype, double value);
  // The int64 vector start, start + 1, ...
  Value Iota(Expr extent, Expr start = 0);
  // An extent as an int64 scalar.
  Value Extent(Expr extent);
  void Output(std::string name, Value value);

  // Adds a primitive.
  Value Add(Op op, const std::vector<Value>& operands);
  // Records an error, unless there is one already.
  Value Fail(absl::Status error);
  // The name that nodes get from now on.
  void SetName(std::string name) { name_ = std::move(name); }
  const std::string& name() const { return name_; }
  // One of the nodes so far.
  Value ValueOf(NodeId id) { return {this, id}; }

  // For control_flow.h.
  Nesting& nesting();
  void SetStatus(absl::Status status) { status_ = std::move(status); }

  const absl::Status& status() const { return status_; }
  // Null if it has none, and after an error, when shapes no longer mean anything.
  SizeRequirements* requirements() const { return status_.ok() ? requirements_ : nullptr; }
  // The nodes so far.
  const Graph& graph() const { return graph_; }
  // The first error, or a verified graph.
  absl::StatusOr<Graph> Build() const;

 private:
  Graph graph_;
  std::string name_;
  absl::Status status_;
  SizeRequirements* requirements_ = nullptr;
  std::shared_ptr<Nesting> nesting_;
};

}  // namespace cinn_like
