// NVIDIA's run-time compiler, found and opened when it is first needed.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "hlir/status.h"

namespace cinn_like {

// Ends the PTX of a kernel in which ptxas waits after each `wgmma`, at a great cost in speed.
inline constexpr absl::string_view kSerialisedNote =
    "\n// ptxas serialised the wgmma instructions.\n";

struct CompiledKernel {
  std::string ptx;
  std::string binary;
  int32_t registers = 0;
  // Spill stores plus spill loads, per thread.
  int64_t spill_bytes = 0;

  friend bool operator==(const CompiledKernel&, const CompiledKernel&) = default;
};

// One installed copy of the library.
struct NvrtcFile {
  std::string path;
  // The file's name, size and date. They tell versions apart, patch releases too, without loading
  // its 100 MB, which can take longer than all the rest of a compilation that hits the cache.
  std::string version;
};

// The file or folder that CINN_LIKE_NVRTC names. Without it: beside this binary, in the toolkit or
// wheels that the build used, in $CUDA_HOME or /usr/local/cuda, or on the loader's path.
absl::StatusOr<NvrtcFile> FindNvrtc();

// All options that affect the code for `arch`.
std::vector<std::string> NvrtcOptions(int arch);

// Compiles `source`, which defines the entry point `name`. Threads may call this at once.
absl::StatusOr<CompiledKernel> CompileWithNvrtc(const NvrtcFile& nvrtc, const std::string& name,
                                                const std::string& source, int arch);

}  // namespace cinn_like
