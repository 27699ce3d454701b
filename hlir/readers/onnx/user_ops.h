// ONNX ops that the user defines, as graphs of our own format or as functions.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "hlir/readers/graph/graph_format.h"

namespace cinn_like {

// By domain and name. Null stands for a function of that name.
using UserOps = std::map<std::string, std::shared_ptr<const GraphFile>>;

// Takes ReadOptions::ops.
absl::StatusOr<UserOps> LoadUserOps(const std::map<std::string, std::string>& paths);

}  // namespace cinn_like
