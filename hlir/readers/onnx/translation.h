// One attempt to build the Graph of an ONNX model, node by node, through the tables of ops.h.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "hlir/graph.h"
#include "hlir/readers/onnx/context.h"
#include "hlir/size_requirements.h"

namespace cinn_like {

struct OnnxTranslation {
  absl::StatusOr<Graph> graph;
  size_t nodes_built = 0;
  // The primitives built, and the arithmetic on shapes counted as more of them.
  int64_t effort = 0;

  // An input whose value would help the node that failed.
  std::optional<std::string> wanted_input;
  // The Ifs that were taken to go one way before something failed.
  std::vector<const OnnxNode*> doubtful_guesses;
  std::vector<std::string> warnings;
};

// `nodes` replace the model's own. All are supported, and each comes after those that it reads.
// What they need of open sizes goes to `requirements`, which it restarts.
OnnxTranslation TranslateOnnx(const OnnxModel& model, absl::Span<const OnnxNode> nodes,
                              const OnnxInputs& inputs, SizeRequirements& requirements);

}  // namespace cinn_like
