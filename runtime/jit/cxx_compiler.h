// The system's C++ compiler, which makes a shared object of a kernel for the CPU.
#pragma once

#include <string>
#include <vector>

#include "hlir/status.h"
#include "hlir/target.h"

namespace cinn_like {

struct CxxCompiler {
  std::string path;
  // The real file's name, size and date, which tell versions apart without starting it.
  std::string version;
};

// The program that CINN_LIKE_CXX names, or else the first of the usual names that is on the PATH.
// For another architecture than the host's, those are a cross compiler's.
absl::StatusOr<CxxCompiler> FindCxxCompiler(const Cpu& cpu);

// All options that affect the code.
std::vector<std::string> CxxOptions(const Cpu& cpu);

// Returns the shared object. `name` is for messages. Threads may call this at once.
//
// A line that starts with CINN_LIKE_COMMON_ names code that many kernels have. It is compiled once
// in a process, after all that precedes the first such line and with CINN_LIKE_LINKAGE defined as
// nothing. The kernel is compiled with that as `extern`, and linked with it.
absl::StatusOr<std::string> CompileWithCxx(const CxxCompiler& compiler, const std::string& name,
                                           const std::string& source, const Cpu& cpu);

}  // namespace cinn_like
