// Turns the source of a program's kernels into machine code.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "hlir/status.h"

namespace cinn_like {

namespace proto {
class Kernel;
class Program;
}  // namespace proto

struct JitOptions {
  // Empty for no cache. A cache that is corrupt or cannot be written only costs time.
  std::string cache_dir;
  // 0 for one per core.
  int threads = 0;
  // If set, it hears of each kernel that is done, from any thread but from one at a time.
  std::function<void(int64_t done, int64_t total)> progress;
};

// $XDG_CACHE_HOME/cinn_like, else ~/.cache/cinn_like, else empty.
std::string DefaultCacheDir();

// Fills ptx, binary, registers and spill_bytes of each kernel, for program->target(); for a CPU,
// only binary. A kernel's source defines its name as an extern "C" entry point and includes no
// headers. NVRTC is loaded, or the C++ compiler started, only if some kernel is not in the cache.
absl::Status CompileKernels(const JitOptions& options, proto::Program* program);

// Whether ptxas could not let its `wgmma` instructions overlap.
bool IsSerialised(const proto::Kernel& kernel);

}  // namespace cinn_like
