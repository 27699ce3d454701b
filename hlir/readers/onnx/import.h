// Builds the Graph of an ONNX model, and finds what it needs of its inputs.
#pragma once

#include "hlir/graph.h"
#include "hlir/readers/onnx/model.h"
#include "hlir/readers/read_model.h"

namespace cinn_like {

absl::StatusOr<Graph> ImportOnnx(const OnnxModel& model, const ReadOptions& options);

}  // namespace cinn_like
