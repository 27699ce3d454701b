// ONNX asks that each node comes after those that it reads, but not every file keeps to that.
#pragma once

#include <vector>

#include "hlir/readers/onnx/model.h"

namespace cinn_like {

// Puts each node after those that it or its sub-graphs read, and otherwise keeps the order of the
// file. Sorts the sub-graphs too.
absl::Status SortNodes(std::vector<OnnxNode>& nodes);

}  // namespace cinn_like
