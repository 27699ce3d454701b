// An OpenMP runtime that the process has loaded for its own ends, as PyTorch does. Its workers spin
// for milliseconds after each parallel region, so other threads would have to fight them for cores.
#pragma once

#include <optional>

namespace cinn_like {

// GCC's interface, which LLVM's and Intel's runtimes have too.
struct OpenMp {
  // Starts `function` on the other threads of a new region, and returns.
  void (*parallel_start)(void (*function)(void*), void* data, unsigned threads);
  // Waits for them.
  void (*parallel_end)();
  int (*max_threads)();
  int (*in_parallel)();
  int (*thread_number)();
};

// Loads nothing. Gives nothing if CINN_LIKE_OPENMP is 0.
std::optional<OpenMp> FindLoadedOpenMp();

}  // namespace cinn_like
