// Host memory for tensors that a CPU's kernels work on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "hlir/status.h"

namespace cinn_like {

inline constexpr int64_t kCacheLineBytes = 64;

struct HostMemoryRelease {
  void operator()(char* memory) const;

  // 0 for memory from the heap.
  size_t mapped_bytes = 0;
};
using HostMemory = std::unique_ptr<char, HostMemoryRelease>;

// Aligned to 256 bytes, with undefined contents. A large block asks for transparent huge pages,
// which spare a kernel most of its TLB misses.
absl::StatusOr<HostMemory> AllocateHostMemory(int64_t bytes);

}  // namespace cinn_like
