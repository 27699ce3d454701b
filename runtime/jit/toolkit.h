// Where NVIDIA's libraries, which are opened at run time, may be.
#pragma once

#include <filesystem>
#include <vector>

namespace cinn_like {

// In order: in $CINN_LIKE_CUDA_PATH, beside this binary, in the toolkit or wheels that the build
// used, in $CUDA_HOME and in /usr/local/cuda.
std::vector<std::filesystem::path> ToolkitFolders();

}  // namespace cinn_like
