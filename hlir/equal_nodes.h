// Tells which nodes compute the same value by the same op, for common subexpressions.
#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "hlir/graph.h"

namespace cinn_like {

// Whether the nodes have the same op and operands, in any order that the op allows.
bool SameComputation(const Node& a, const Node& b);
size_t HashComputation(const Node& node);

// For each node, the first that computes the same expression of the inputs, which may be itself.
std::vector<NodeId> FirstEqualNodes(const Graph& graph);

// Numbers a graph's nodes so that like ones get the same number, wherever they are and whatever
// they read.
class NodeClasses {
 public:
  explicit NodeClasses(const Graph& graph) : graph_(graph), known_(graph.size(), {-1, -1}) {}

  // Alike in type, or in op and type.
  int OfType(NodeId id);
  int OfOp(NodeId id);

 private:
  struct Computation {
    size_t operator()(const Node& node) const { return HashComputation(node); }
    bool operator()(const Node& a, const Node& b) const {
      return a.type == b.type && SameComputation(a, b);
    }
  };

  int NumberOf(Op op, const Node& node, size_t operands);

  const Graph& graph_;
  std::vector<std::array<int, 2>> known_;
  absl::flat_hash_map<Node, int, Computation, Computation> numbers_;
};

}  // namespace cinn_like
