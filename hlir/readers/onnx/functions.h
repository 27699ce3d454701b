// Expands the calls of a model's own functions.
#pragma once

#include <vector>

#include "hlir/readers/onnx/model.h"

namespace cinn_like {

// The model's nodes, with each call replaced by the function's body. A node from a body is named
// "call/node", every node has its opset, and sub-graphs are copies.
absl::StatusOr<std::vector<OnnxNode>> InlineFunctions(const OnnxModel& model);

}  // namespace cinn_like
