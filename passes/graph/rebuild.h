// For passes that add much of their own, which is easier to write with the functions of hlir/ops.h
// than with a Rewriter. Nothing is merged or removed on the way.
#pragma once

#include <glog/logging.h>

#include <optional>
#include <vector>

#include "hlir/builder.h"

namespace cinn_like {

class Rebuild {
 public:
  explicit Rebuild(const Graph& graph) : graph_(graph), copies_(graph.size()) {}

  Builder& builder() { return builder_; }
  Value CopyOf(NodeId id) const { return copies_[id].value(); }
  // What is built from now on takes the node's name.
  std::vector<Value> OperandsOf(NodeId id) {
    builder_.SetName(graph_[id].name);
    std::vector<Value> operands;
    for (NodeId operand : graph_[id].operands) operands.push_back(CopyOf(operand));
    return operands;
  }

  void Replace(NodeId id, Value value) { copies_[id] = value; }
  void Copy(NodeId id) { Replace(id, builder_.Add(graph_[id].op, OperandsOf(id))); }

  // `outputs` stand for the graph's own, if they are given.
  Graph Finish(const std::vector<Value>& outputs = {}) const {
    CHECK(builder_.status().ok()) << builder_.status();
    Graph rebuilt = builder_.graph();
    for (size_t i = 0; i < graph_.outputs().size(); ++i) {
      const auto& [name, id] = graph_.outputs()[i];
      rebuilt.AddOutput(name, (outputs.empty() ? CopyOf(id) : outputs[i]).id());
    }
    return rebuilt;
  }

 private:
  const Graph& graph_;
  Builder builder_;
  std::vector<std::optional<Value>> copies_;
};

}  // namespace cinn_like
