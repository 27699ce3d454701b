// An ONNX model as plain data. Only model.cc sees ONNX's Protobuf classes, which are slow to
// compile.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "hlir/status.h"
#include "hlir/tensor.h"

namespace cinn_like {

struct OnnxGraph;
using OnnxSubgraph = std::shared_ptr<OnnxGraph>;

// The status says why an attribute could not be read. It matters only if a supported op asks for
// it.
using OnnxAttribute =
    std::variant<absl::Status, int64_t, double, std::string, Tensor, OnnxSubgraph,
                 std::vector<int64_t>, std::vector<double>, std::vector<std::string>>;

using OnnxAttributes = std::map<std::string, OnnxAttribute, std::less<>>;

struct OnnxNode {
  // Its first output's, if the file gives it none.
  std::string name;
  // With the domain in front, unless that is the standard one, and any overload after it.
  std::string type;
  // An empty name stands for one that is left out.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  OnnxAttributes attributes;
  // Set by InlineFunctions, since a function may have another than the model.
  int64_t opset = 0;
  // In a function: attributes, each with the attribute of the call that gives its value.
  std::map<std::string, std::string> forwarded_attributes;

  std::vector<OnnxGraph*> Subgraphs() const {
    std::vector<OnnxGraph*> graphs;
    for (const auto& [key, attribute] : attributes) {
      if (const auto* graph = std::get_if<OnnxSubgraph>(&attribute)) graphs.push_back(graph->get());
    }
    return graphs;
  }
  std::string Place() const { return absl::StrCat("node '", name, "' (", type, ")"); }
};

struct OnnxFunction {
  int64_t opset = 0;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  OnnxAttributes defaults;
  std::vector<OnnxNode> nodes;
};

// An input or output as the model declares it.
struct OnnxDeclaration {
  // A size, or the name of a dimension, which is empty if it has none.
  using Extent = std::variant<int64_t, std::string>;

  std::string name;
  // ONNX's code for the element type; 0 if it is not declared as a tensor.
  int element_type = 0;
  std::optional<std::vector<Extent>> shape;
};

// Its nodes may also read the values of the graphs around it.
struct OnnxGraph {
  std::vector<OnnxDeclaration> inputs;
  std::vector<OnnxDeclaration> outputs;
  std::map<std::string, absl::StatusOr<Tensor>> initializers;
  std::vector<OnnxNode> nodes;
};

struct OnnxModel : OnnxGraph {
  int64_t opset = 0;
  // Those that have an initializer, which is then their default value. `inputs` lacks them.
  std::vector<OnnxDeclaration> inputs_with_defaults;
  // By the type of the nodes that call them.
  std::map<std::string, OnnxFunction> functions;
};

// Reads external data too, from the folder of `path`.
absl::StatusOr<OnnxModel> LoadOnnxModel(const std::string& path);
// Reads a file that holds one TensorProto.
absl::StatusOr<NamedTensor> LoadOnnxTensor(const std::string& path);
bool IsOnnxModel(const std::string& bytes);

// Our type for one of ONNX's codes.
absl::StatusOr<DType> OnnxElementType(int64_t code);

}  // namespace cinn_like
