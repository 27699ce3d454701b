#include <algorithm>
#include <map>
#include <vector>

#include "hlir/expr_sizes.h"
#include "hlir/index_ops.h"
#include "hlir/model_notes.h"
#include "hlir/ops.h"
#include "passes/graph/passes.h"
#include "passes/graph/rebuild.h"

namespace cinn_like {
namespace {

NodeId BeneathCopies(const Graph& graph, NodeId id) {
  while (graph[id].Is(ScalarOp::kCopy)) id = graph[id].operands[0];
  return id;
}

// By an input, the concat that appends to it and is the output that it is paired with.
std::map<NodeId, NodeId> GrowingCaches(const Graph& graph, const InPlaceNames& in_place) {
  std::map<NodeId, NodeId> caches;
  for (const auto& [name, output] : graph.outputs()) {
    const NodeId id = BeneathCopies(graph, output);
    if (!in_place.contains(name) || !graph[id].Is<op::Concat>()) continue;
    const NodeId past = BeneathCopies(graph, graph[id].operands[0]);
    const auto* input = graph[past].As<op::Parameter>();
    if (input != nullptr && input->name == in_place.at(name) && graph[id].operands.size() > 1)
      caches.emplace(past, id);
  }
  return caches;
}

// `buffer` with the other parts of a concat written after its first.
Value Appended(Value buffer, const std::vector<Value>& parts, int axis) {
  Builder& b = buffer.builder();
  const auto as_batch = [&](Value x) {
    Shape shape = x.shape();
    shape.insert(shape.begin(), 1);
    return Reshape(x, shape);
  };
  const Value added = Concat({parts.begin() + 1, parts.end()}, axis);
  const Value position = Reshape(b.Extent(parts[0].shape()[axis]), {1});
  return Reshape(
      UpdateCache(as_batch(buffer), as_batch(added), position, axis + 1, /*circular=*/false),
      buffer.shape());
}

// Adds an empty input for each dimension of a length that no input has as an axis any more.
void KeepDimensions(Expr length, Builder& b) {
  for (const Atom* symbol : SymbolsOf(length)) {
    const Expr size = Expr::Of(symbol);
    const auto has_it = [&](NodeId id) {
      return std::ranges::count(b.graph()[id].type.shape, size) > 0;
    };
    if (std::ranges::any_of(b.graph().inputs(), has_it)) continue;
    std::string name = symbol->name;
    const auto is_named = [&](NodeId id) {
      return b.graph()[id].As<op::Parameter>()->name == name;
    };
    while (std::ranges::any_of(b.graph().inputs(), is_named)) name += "_length";
    b.Input(name, kBool, {size, 0});
  }
}

}  // namespace

absl::StatusOr<Graph> MakeRoomInCaches(const Graph& graph, const InPlaceNames& in_place,
                                       int64_t capacity) {
  const std::map<NodeId, NodeId> caches = GrowingCaches(graph, in_place);
  if (caches.empty())
    return BadInput("no output in --in_place is a concat that starts with its input");
  Rebuild rebuild(graph);
  Builder& b = rebuild.builder();
  ModelNotes notes = graph.notes();
  // By the concat.
  std::map<NodeId, Value> buffers;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const std::vector<Value> operands = rebuild.OperandsOf(id);
    if (const auto cache = caches.find(id); cache != caches.end()) {
      const Node& concat = graph[cache->second];
      const int axis = concat.As<op::Concat>()->axis;
      if (ProvablyLess(capacity, concat.type.shape[axis]))
        return BadInput("'", concat.name, "' is ", concat.type.ToString(), ", which is longer");
      notes.checks.push_back({concat.name, capacity - concat.type.shape[axis]});
      Shape shape = node.type.shape;
      shape[axis] = capacity;
      const Value buffer = b.Input(node.As<op::Parameter>()->name, node.type.dtype, shape);
      buffers.emplace(cache->second, buffer);
      rebuild.Replace(id, Slice(buffer, axis, 0, node.type.shape[axis]));
    } else if (const auto buffer = buffers.find(id); buffer != buffers.end()) {
      const int axis = node.As<op::Concat>()->axis;
      buffer->second = Appended(buffer->second, operands, axis);
      rebuild.Replace(id, Slice(buffer->second, axis, 0, node.type.shape[axis]));
    } else {
      rebuild.Copy(id);
    }
    RETURN_IF_ERROR(b.status());
  }
  for (const auto& [past, concat] : caches)
    KeepDimensions(graph[past].type.shape[graph[concat].As<op::Concat>()->axis], b);
  RETURN_IF_ERROR(b.status());

  std::vector<Value> outputs;
  for (const auto& [name, id] : graph.outputs()) {
    const auto buffer = buffers.find(BeneathCopies(graph, id));
    outputs.push_back(buffer != buffers.end() && in_place.contains(name) ? buffer->second
                                                                         : rebuild.CopyOf(id));
  }
  Graph roomy = rebuild.Finish(outputs);
  roomy.SetNotes(std::move(notes));
  return roomy;
}

}  // namespace cinn_like
