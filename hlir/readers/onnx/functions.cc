#include "hlir/readers/onnx/functions.h"

#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "hlir/readers/model_limits.h"
#include "hlir/structure.h"

namespace cinn_like {
namespace {

// A few functions that each call the next twice would otherwise fill the memory.
constexpr int64_t kMostCalledNodes = 1 << 18;
constexpr int64_t kMostCopiedBytes = 1 << 28;
constexpr int kDeepestCall = 64;

int64_t BytesOf(const std::vector<std::string>& names) {
  int64_t bytes = 0;
  for (const std::string& name : names) bytes += std::ssize(name) + int64_t{sizeof(std::string)};
  return bytes;
}

// Copies of a tensor or a status share their contents.
int64_t BytesOf(const std::string& name, const OnnxAttribute& attribute) {
  const auto held = []<typename T>(const T& value) -> size_t {
    if constexpr (std::is_same_v<T, std::vector<std::string>>) return BytesOf(value);
    if constexpr (requires { typename T::value_type; }) return value.size() * sizeof(value[0]);
    return 0;
  };
  return static_cast<int64_t>(name.size() + sizeof(attribute) + std::visit(held, attribute));
}

int64_t BytesOfNode(const OnnxNode& node) {
  int64_t bytes = BytesOf({node.name, node.type}) + BytesOf(node.inputs) + BytesOf(node.outputs);
  for (const auto& [name, attribute] : node.attributes) bytes += BytesOf(name, attribute);
  for (const auto& [name, source] : node.forwarded_attributes) bytes += BytesOf({name, source});
  return bytes;
}

class Inliner {
 public:
  explicit Inliner(const OnnxModel& model) : model_(model) {
    if (!model.functions.empty()) Reserve(model);
  }

  // `depth` counts calls, and `nesting` sub-graphs.
  absl::Status Add(OnnxNode node, int depth, int nesting, std::vector<OnnxNode>& nodes) {
    const auto function = model_.functions.find(node.type);
    if (function != model_.functions.end())
      return Expand(node, function->second, depth, nesting, nodes);
    for (auto& [name, attribute] : node.attributes) {
      auto* const graph = std::get_if<OnnxSubgraph>(&attribute);
      if (graph == nullptr) continue;
      if (nesting == kDeepestNesting)
        return BadInput("branches and loops are nested more than ", kDeepestNesting, " deep");
      if (depth > 0) RETURN_IF_ERROR(CountCopy(**graph));
      *graph = std::make_shared<OnnxGraph>(**graph);
      for (OnnxNode& inner : std::exchange((*graph)->nodes, {})) {
        if (inner.opset == 0) inner.opset = node.opset;
        RETURN_IF_ERROR(Add(std::move(inner), depth, nesting + 1, (*graph)->nodes));
      }
    }
    nodes.push_back(std::move(node));
    return absl::OkStatus();
  }

 private:
  // One call of a function.
  struct Instance {
    const OnnxNode& call;
    const OnnxFunction& function;
    std::string label;
    int64_t opset;
    // What the function's names stand for.
    absl::flat_hash_map<std::string, std::string> names = {{"", ""}};
  };

  void Reserve(const OnnxGraph& graph) {
    for (const OnnxDeclaration& input : graph.inputs) taken_.insert(input.name);
    for (const auto& [name, tensor] : graph.initializers) taken_.insert(name);
    for (const OnnxNode& node : graph.nodes) {
      taken_.insert(node.inputs.begin(), node.inputs.end());
      taken_.insert(node.outputs.begin(), node.outputs.end());
      for (const OnnxGraph* inner : node.Subgraphs()) Reserve(*inner);
    }
  }

  absl::Status Expand(const OnnxNode& call, const OnnxFunction& function, int depth, int nesting,
                      std::vector<OnnxNode>& nodes) {
    if (depth == kDeepestCall) {
      return BadInput("function '", call.type, "' calls itself, or is called more than ",
                      kDeepestCall, " deep");
    }
    if (call.inputs.size() > function.inputs.size() ||
        call.outputs.size() > function.outputs.size()) {
      return BadInput("has more inputs or outputs than function '", call.type, "'");
    }
    called_nodes_ += std::ssize(function.nodes) + 1;
    if (called_nodes_ > kMostCalledNodes) {
      return BadInput("the model's functions expand to more than ", kMostCalledNodes, " nodes");
    }
    RETURN_IF_ERROR(CountCopy(BytesOf(function.inputs) + BytesOf(function.outputs)));
    Instance at{call, function, LabelFor(call.name),
                function.opset > 0 ? function.opset : call.opset};
    for (size_t i = 0; i < function.inputs.size(); ++i) {
      at.names.emplace(function.inputs[i], i < call.inputs.size() ? call.inputs[i] : "");
    }
    for (size_t i = 0; i < call.outputs.size(); ++i) {
      if (call.outputs[i].empty()) continue;
      const auto [known, is_new] = at.names.emplace(function.outputs[i], call.outputs[i]);
      if (is_new) continue;
      nodes.push_back({at.label, "Identity", {known->second}, {call.outputs[i]}, {}, at.opset});
      RETURN_IF_ERROR(CountCopy(BytesOfNode(nodes.back())));
    }
    for (OnnxNode node : function.nodes) {
      RETURN_IF_ERROR(Adapt(node, at));
      RETURN_IF_ERROR(Add(std::move(node), depth + 1, nesting, nodes));
    }
    return absl::OkStatus();
  }

  // Gives a copy of a function's node the names and attributes of one call.
  absl::Status Adapt(OnnxNode& node, Instance& at) {
    RETURN_IF_ERROR(CountCopy(BytesOfNode(node)));
    node.name = absl::StrCat(at.label, "/", node.name);
    node.opset = at.opset;
    for (std::string& name : node.inputs) RETURN_IF_ERROR(Rename(name, at));
    for (std::string& name : node.outputs) RETURN_IF_ERROR(Rename(name, at));
    for (auto& [name, attribute] : node.attributes) {
      auto* const graph = std::get_if<OnnxSubgraph>(&attribute);
      if (graph == nullptr) continue;
      *graph = std::make_shared<OnnxGraph>(**graph);
      RETURN_IF_ERROR(Adapt(**graph, at));
    }
    for (const auto& [name, parameter] : node.forwarded_attributes) {
      for (const OnnxAttributes* source : {&at.call.attributes, &at.function.defaults}) {
        const auto value = source->find(parameter);
        if (value == source->end()) continue;
        RETURN_IF_ERROR(CountCopy(BytesOf(name, value->second)));
        node.attributes.emplace(name, value->second);
      }
    }
    return absl::OkStatus();
  }

  absl::Status Adapt(OnnxGraph& graph, Instance& at) {
    for (OnnxDeclaration& input : graph.inputs) RETURN_IF_ERROR(Rename(input.name, at));
    for (OnnxDeclaration& output : graph.outputs) RETURN_IF_ERROR(Rename(output.name, at));
    for (const auto& [old, tensor] : std::exchange(graph.initializers, {})) {
      std::string name = old;
      RETURN_IF_ERROR(Rename(name, at));
      graph.initializers.emplace(name, tensor);
    }
    for (OnnxNode& node : graph.nodes) RETURN_IF_ERROR(Adapt(node, at));
    return absl::OkStatus();
  }

  absl::Status Rename(std::string& name, Instance& at) {
    const auto [found, is_new] = at.names.try_emplace(name);
    if (is_new) found->second = FreshName(absl::StrCat(at.label, "/", name));
    name = found->second;
    return CountCopy(BytesOf({name}));
  }

  absl::Status CountCopy(const OnnxGraph& graph) {
    int64_t bytes = sizeof(graph);
    for (const OnnxNode& node : graph.nodes) bytes += BytesOfNode(node);
    for (const auto& [name, tensor] : graph.initializers) bytes += BytesOf({name});
    for (const OnnxDeclaration& input : graph.inputs) bytes += BytesOf({input.name});
    for (const OnnxDeclaration& output : graph.outputs) bytes += BytesOf({output.name});
    return CountCopy(bytes);
  }

  absl::Status CountCopy(int64_t bytes) {
    copied_bytes_ += bytes;
    if (copied_bytes_ <= kMostCopiedBytes) return absl::OkStatus();
    return BadInput("the model's functions expand to more than ", kMostCopiedBytes >> 20, " MiB");
  }

  std::string FreshName(std::string name) {
    while (!taken_.insert(name).second) absl::StrAppend(&name, ".", taken_.size());
    return name;
  }

  const OnnxModel& model_;
  absl::flat_hash_set<std::string> taken_;
  int64_t called_nodes_ = 0;
  int64_t copied_bytes_ = 0;
};

}  // namespace

absl::StatusOr<std::vector<OnnxNode>> InlineFunctions(const OnnxModel& model) {
  Inliner inliner(model);
  std::vector<OnnxNode> nodes;
  for (const OnnxNode& node : model.nodes) {
    OnnxNode copy = node;
    copy.opset = model.opset;
    RETURN_IF_ERROR(Within(node.Place(), inliner.Add(std::move(copy), 0, 0, nodes)));
  }
  return nodes;
}

}  // namespace cinn_like
