// One attempt to build the Graph of an ONNX model, node by node, through the tables of onnx_ops.h.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "hlir/graph.h"
#include "hlir/readers/onnx_model.h"

namespace cinn_like {

struct OnnxInputs {
  std::vector<op::Parameter> parameters;
  // Those that have become constants.
  std::map<std::string, Tensor> fixed;
};

struct OnnxTranslation {
  absl::StatusOr<Graph> graph;
  size_t nodes_built = 0;
  // The primitives built, and the arithmetic on shapes counted as more of them.
  int64_t effort = 0;

  // What may help the node that failed: the value of an input, or other extents in the shapes that
  // its operands have or hold.
  std::optional<std::string> wanted_input;
  std::vector<Shape> shapes;
};

// `nodes` replace the model's own. All are supported, and each comes after those that it reads.
OnnxTranslation TranslateOnnx(const OnnxModel& model, absl::Span<const OnnxNode* const> nodes,
                              const OnnxInputs& inputs);

}  // namespace cinn_like
