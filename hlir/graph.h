// The op graph: immutable nodes with dense ids, each after its operands.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "hlir/op.h"
#include "hlir/status.h"

namespace cinn_like {

struct ModelNotes;

using NodeId = int32_t;

// One op and its one result.
struct Node {
  Op op;
  std::vector<NodeId> operands;
  Type type;
  // The model's name for the op that this came from. It is for people: it need not be unique, and
  // takes no part in equality.
  std::string name;

  // The op if it is a Kind, else null.
  template <typename Kind>
  const Kind* As() const {
    return std::get_if<Kind>(&op);
  }
  template <typename Kind>
  bool Is() const {
    return std::holds_alternative<Kind>(op);
  }
  bool Is(ScalarOp scalar) const { return Is<op::Map>() && As<op::Map>()->op == scalar; }
  bool IsRoundingCast() const { return Is<op::Map>() && As<op::Map>()->rounds(); }
  bool ChecksIndices() const { return Is<op::Gather>() && !As<op::Gather>()->clamps; }
  bool IsUnroundedSum() const {
    return IsNarrowFloat(type.dtype) && Is<op::Dot>() && As<op::Dot>()->sum == op::Dot::kUnrounded;
  }
};

inline bool IsView(const Node& node) { return node.Is<op::View>() || node.Is<op::Reshape>(); }

struct Output {
  std::string name;
  NodeId node;
  bool operator==(const Output&) const = default;
};

// A Graph is a value. Copies share their nodes until one of them changes, so a pass that finds
// nothing to do costs no copy.
class Graph {
 public:
  Graph() = default;
  // A move would leave nothing to share.
  Graph(const Graph&) = default;
  Graph& operator=(const Graph&) = default;

  // Appends a node if InferType accepts it. Invalidates references to nodes.
  absl::StatusOr<NodeId> Add(Op op, std::vector<NodeId> operands, std::string name = "");
  // For a node that InferType has accepted already.
  NodeId Append(Node node);
  void AddOutput(std::string name, NodeId node);

  NodeId size() const { return static_cast<NodeId>(parts_->nodes.size()); }
  const Node& operator[](NodeId id) const { return parts_->nodes[id]; }
  const std::vector<Node>& nodes() const { return parts_->nodes; }
  // The parameters, in order.
  const std::vector<NodeId>& inputs() const { return parts_->inputs; }
  const std::vector<Output>& outputs() const { return parts_->outputs; }

  // The nodes that read `id`, ascending and each once. Its producers are its operands.
  const std::vector<NodeId>& consumers(NodeId id) const { return parts_->consumers[id]; }
  bool IsOutput(NodeId id) const { return parts_->is_output[id]; }

  // Compile takes these from the graph that it is given, so what comes before it must keep them.
  const ModelNotes& notes() const;
  void SetNotes(ModelNotes notes);
  void ShareNotesOf(const Graph& other) { notes_ = other.notes_; }

 private:
  struct Parts {
    std::vector<Node> nodes;
    std::vector<NodeId> inputs;
    std::vector<Output> outputs;
    std::vector<std::vector<NodeId>> consumers;
    std::vector<bool> is_output;
  };

  Parts& OwnParts();

  std::shared_ptr<Parts> parts_ = std::make_shared<Parts>();
  std::shared_ptr<const ModelNotes> notes_;
};

// What a chain of views reads.
inline NodeId BeneathViews(const Graph& graph, NodeId id) {
  return IsView(graph[id]) ? BeneathViews(graph, graph[id].operands[0]) : id;
}

// Whether the node is a view that leaves every element in its place.
bool KeepsOrder(const Graph& graph, const Node& node);
// The node that holds the bytes of `id`, which is beneath any such views.
NodeId StorageOf(const Graph& graph, NodeId id);
// That storage and, while it is a scatter, the storage of its data. The last is no scatter.
std::vector<NodeId> UpdateChain(const Graph& graph, NodeId id);

// By an output's name, the input whose memory the caller would like to give it.
using InPlaceNames = std::map<std::string, std::string>;

// Checks what Add cannot see node by node: there is an output, and inputs and outputs have names
// that tell them apart.
absl::Status Verify(const Graph& graph);

// The same inputs and outputs, computed by the same ops with the same sharing. Node order, node
// names and dead nodes do not count.
bool StructurallyEqual(const Graph& a, const Graph& b);

// One line per node, such as "%2 = add(%0, %1) : float16[4, 8]".
std::string ToString(const Graph& graph);

// The numeric contracts of docs/numerics.md.
enum class Numerics : uint8_t { kDefault, kStrict };

}  // namespace cinn_like
