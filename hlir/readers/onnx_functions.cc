#include "hlir/readers/onnx_functions.h"

#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"

namespace cinn_like {
namespace {

// A few functions that each call the next twice would otherwise fill the memory.
constexpr int64_t kMostCalledNodes = 1 << 18;
constexpr int kDeepestCall = 64;

class Inliner {
 public:
  explicit Inliner(const OnnxModel& model) : model_(model) {
    if (model.functions.empty()) return;
    for (const OnnxDeclaration& input : model.inputs) taken_.insert(input.name);
    for (const auto& [name, tensor] : model.initializers) taken_.insert(name);
    for (const OnnxNode& node : model.nodes) {
      taken_.insert(node.inputs.begin(), node.inputs.end());
      taken_.insert(node.outputs.begin(), node.outputs.end());
    }
  }

  absl::Status Add(OnnxNode node, int depth) {
    const auto function = model_.functions.find(node.type);
    if (function != model_.functions.end()) return Expand(node, function->second, depth);
    nodes_.push_back(std::move(node));
    return absl::OkStatus();
  }

  std::vector<OnnxNode> Take() { return std::move(nodes_); }

 private:
  absl::Status Expand(const OnnxNode& call, const OnnxFunction& function, int depth) {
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
    absl::flat_hash_map<std::string, std::string> names = {{"", ""}};
    for (size_t i = 0; i < function.inputs.size(); ++i) {
      names.emplace(function.inputs[i], i < call.inputs.size() ? call.inputs[i] : "");
    }
    const int64_t opset = function.opset > 0 ? function.opset : call.opset;
    for (size_t i = 0; i < call.outputs.size(); ++i) {
      if (call.outputs[i].empty()) continue;
      const auto [known, is_new] = names.emplace(function.outputs[i], call.outputs[i]);
      if (is_new) continue;
      nodes_.push_back({call.name, "Identity", {known->second}, {call.outputs[i]}, {}, opset});
    }
    const auto rename = [&](std::string& name) {
      const auto [found, is_new] = names.try_emplace(name);
      if (is_new) found->second = FreshName(absl::StrCat(call.name, "/", name));
      name = found->second;
    };
    for (OnnxNode node : function.nodes) {
      node.name = absl::StrCat(call.name, "/", node.name);
      node.opset = opset;
      for (std::string& name : node.inputs) rename(name);
      for (std::string& name : node.outputs) rename(name);
      for (const auto& [name, parameter] : node.forwarded_attributes) {
        for (const OnnxAttributes* source : {&call.attributes, &function.defaults}) {
          const auto value = source->find(parameter);
          if (value != source->end()) node.attributes.emplace(name, value->second);
        }
      }
      RETURN_IF_ERROR(Add(std::move(node), depth + 1));
    }
    return absl::OkStatus();
  }

  std::string FreshName(std::string name) {
    while (!taken_.insert(name).second) absl::StrAppend(&name, ".", taken_.size());
    return name;
  }

  const OnnxModel& model_;
  std::vector<OnnxNode> nodes_;
  absl::flat_hash_set<std::string> taken_;
  int64_t called_nodes_ = 0;
};

}  // namespace

absl::StatusOr<std::vector<OnnxNode>> InlineFunctions(const OnnxModel& model) {
  Inliner inliner(model);
  for (const OnnxNode& node : model.nodes) {
    OnnxNode copy = node;
    copy.opset = model.opset;
    RETURN_IF_ERROR(Within(node.Place(), inliner.Add(std::move(copy), 0)));
  }
  return inliner.Take();
}

}  // namespace cinn_like
