// What all graph passes share. A pass copies a graph node by node, in order, and changes what it
// wants on the way. Every copy merges common subexpressions and leaves out dead code; it keeps the
// nodes' names, every parameter in its order, and every output.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "hlir/graph.h"

namespace cinn_like {

class Rewriter;

// Stands for "leave the node as it is".
inline constexpr NodeId kKeep = -1;

// Looks at a node that is about to be added, whose operands are in the rewriter and already
// simplified. Returns a node of the same type to use instead, or kKeep.
using Rule = NodeId (*)(const Node& node, Rewriter& rewriter);

// Copies `graph`, offering each node to the first rule that takes it. What a rule adds is offered
// to the rules in turn, so one sweep is enough.
Graph ApplyRules(const Graph& graph, Numerics numerics, absl::Span<const Rule> rules);

// Copies `graph`, with what `replace` builds in place of the node that it is given. For passes that
// decide by looking at the whole of the old graph.
Graph ReplaceNodes(const Graph& graph, absl::FunctionRef<NodeId(NodeId, Rewriter&)> replace);

Graph WithoutDeadNodes(const Graph& graph);

// The graph under construction.
class Rewriter {
 public:
  Rewriter(Numerics numerics, absl::Span<const Rule> rules) : numerics_(numerics), rules_(rules) {}
  Rewriter(const Rewriter&) = delete;
  Rewriter& operator=(const Rewriter&) = delete;

  Graph Copy(const Graph& graph, absl::FunctionRef<NodeId(NodeId, Rewriter&)> replace);

  Numerics numerics() const { return numerics_; }
  // The reference stays valid.
  const Node& operator[](NodeId id) const { return *nodes_[id]; }
  // What an earlier node of the old graph became.
  NodeId CopyOf(NodeId old) const { return copies_[old]; }
  std::vector<NodeId> OperandsOf(const Node& old) const;

  // Constants are kept until the copy ends, so a long chain of folds could fill the memory. Once
  // this is false, what is left of such work goes to the kernels.
  bool has_room_for_constants() const { return room_for_constants_ > 0; }

  // The name that added nodes take from now on, which is otherwise that of the node being copied.
  void SetName(const std::string& name) { name_ = name; }

  // Returns kKeep if the node is ill-formed or an operand is kKeep, so a rewrite that meets a limit
  // of the graph is simply not made.
  NodeId Add(Op op, std::vector<NodeId> operands);
  NodeId Map(ScalarOp op, std::vector<NodeId> operands);
  NodeId Cast(NodeId x, DType to);
  // A float32 as a 16-bit value that keeps its precision unless it is stored.
  NodeId Narrowed(NodeId x, DType to);

  // Axis i of the result is axis order[i] of x.
  NodeId Transpose(NodeId x, const std::vector<int>& order);
  NodeId Reshape(NodeId x, Shape shape);

  // A splat is a scalar constant, under a view that repeats it unless the shape is [].
  NodeId Splat(Scalar value, const Shape& shape);
  std::optional<Scalar> SplatValue(NodeId id) const;

 private:
  // Hashes and compares nodes by what they compute.
  struct Computation {
    size_t operator()(NodeId id) const;
    bool operator()(NodeId a, NodeId b) const;
    const std::vector<const Node*>* nodes;
  };

  NodeId Simplified(const Node& node);
  // Nothing is copied of a node that stays as it is in the old graph.
  NodeId Intern(const Node* node);
  NodeId Intern(Node node);
  Graph LiveNodes(const Graph& old);

  const Numerics numerics_;
  const absl::Span<const Rule> rules_;
  std::vector<const Node*> nodes_;
  std::deque<Node> added_;
  absl::flat_hash_set<NodeId, Computation, Computation> distinct_{0, {&nodes_}, {&nodes_}};
  std::vector<NodeId> copies_;
  // Of the old node that is being copied; all that is added for it takes this name.
  std::string name_;
  int depth_ = 0;
  // In bytes.
  int64_t room_for_constants_ = int64_t{64} << 20;
};

}  // namespace cinn_like
