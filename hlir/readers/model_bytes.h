// Reads a model that is in memory. It has no folder, so it cannot have external data.
#pragma once

#include <string>

#include "hlir/readers/onnx/model.h"
#include "hlir/readers/read_model.h"

namespace cinn_like {

// As ReadModel does for a file with this name and these contents.
absl::StatusOr<Graph> ReadModelBytes(const std::string& name, absl::string_view bytes,
                                     const ReadOptions& options = {});

// As LoadOnnxModel does. There are under 2 GiB of `bytes`.
absl::StatusOr<OnnxModel> ParseOnnxModel(absl::string_view bytes);

}  // namespace cinn_like
