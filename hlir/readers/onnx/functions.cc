#include "hlir/readers/onnx/functions.h"

#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "hlir/readers/model_limits.h"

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
    RETURN_IF_ERROR(CountCopy(BytesOf(function.inputs) + BytesOf(function.outputs)));
    const std::string label = LabelFor(call.name);
    absl::flat_hash_map<std::string, std::string> names = {{"", ""}};
    for (size_t i = 0; i < function.inputs.size(); ++i) {
      names.emplace(function.inputs[i], i < call.inputs.size() ? call.inputs[i] : "");
    }
    const int64_t opset = function.opset > 0 ? function.opset : call.opset;
    for (size_t i = 0; i < call.outputs.size(); ++i) {
      if (call.outputs[i].empty()) continue;
      const auto [known, is_new] = names.emplace(function.outputs[i], call.outputs[i]);
      if (is_new) continue;
      nodes_.push_back({label, "Identity", {known->second}, {call.outputs[i]}, {}, opset});
      RETURN_IF_ERROR(CountCopy(BytesOfNode(nodes_.back())));
    }
    const auto rename = [&](std::string& name) {
      const auto [found, is_new] = names.try_emplace(name);
      if (is_new) found->second = FreshName(absl::StrCat(label, "/", name));
      name = found->second;
      return CountCopy(std::ssize(name));
    };
    for (OnnxNode node : function.nodes) {
      RETURN_IF_ERROR(CountCopy(BytesOfNode(node)));
      node.name = absl::StrCat(label, "/", node.name);
      node.opset = opset;
      for (std::string& name : node.inputs) RETURN_IF_ERROR(rename(name));
      for (std::string& name : node.outputs) RETURN_IF_ERROR(rename(name));
      for (const auto& [name, parameter] : node.forwarded_attributes) {
        for (const OnnxAttributes* source : {&call.attributes, &function.defaults}) {
          const auto value = source->find(parameter);
          if (value == source->end()) continue;
          RETURN_IF_ERROR(CountCopy(BytesOf(name, value->second)));
          node.attributes.emplace(name, value->second);
        }
      }
      RETURN_IF_ERROR(Add(std::move(node), depth + 1));
    }
    return absl::OkStatus();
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
  std::vector<OnnxNode> nodes_;
  absl::flat_hash_set<std::string> taken_;
  int64_t called_nodes_ = 0;
  int64_t copied_bytes_ = 0;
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
