// Compiles a graph that has structure: each part between its steps, and the Flow that joins them.
#pragma once

#include "cinn_like/compile.h"

namespace cinn_like {

absl::StatusOr<Program> CompileFlow(const Graph& graph, const CompileOptions& options);

}  // namespace cinn_like
