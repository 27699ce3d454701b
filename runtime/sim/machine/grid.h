// What all blocks of a launch share.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "runtime/driver.h"
#include "runtime/sim/decoding/kernel.h"
#include "runtime/sim/machine/task_queue.h"
#include "runtime/sim/memory/memory.h"
#include "runtime/sim/races/ordering.h"
#include "runtime/sim/races/race_shadow.h"

namespace cinn_like::sim {

inline int64_t Volume(const Dim3& size) { return size.x * size.y * size.z; }

// The coordinates of a block or thread; x varies fastest.
inline Dim3 Coordinates(int64_t index, const Dim3& size) {
  return {index % size.x, index / size.x % size.y, index / size.x / size.y};
}

// The global memory that one argument or variable lets the kernel reach.
struct Buffer {
  std::string name;
  // Null for an argument that is not a pointer.
  Memory* memory = nullptr;
  // The kernel's address of the memory's first byte.
  uint64_t base = 0;
  // A range of the memory.
  int64_t offset = 0;
  int64_t extent = 0;
  bool written = false;
  // A word that the host watches. Any number of threads may set it, so no access to it is a race.
  bool mapped = false;
  // The launch before writes it, and may still be running when this one starts.
  bool in_flux = false;
  // Null where nothing in this launch can write.
  RaceShadow* shadow = nullptr;
  // A bit for each byte from `offset` rounded down to 64.
  ZeroedArray<uint64_t> touched;
};

struct Grid {
  const Kernel& kernel;
  const KernelLaunch& launch;
  // As the kernel sees them, with pointers tagged.
  std::vector<uint64_t> parameters;
  // The buffer with tag t is at index t - 1.
  std::vector<Buffer> buffers;
  std::vector<std::unique_ptr<RaceShadow>> shadows;

  // Blocks have been skipped, so undefined global memory may be no fault of the kernel's.
  bool sampled = false;
  int64_t instruction_limit = 0;
  // For each thread at the start; 0 if there is no cubin to say.
  int registers = 0;

  TaskQueue tasks;
  // For global memory. Only the cluster that has the turn may use them.
  Channels channels;

  int threads_per_block() const { return static_cast<int>(Volume(launch.block)); }
  int64_t shared_bytes() const { return kernel.static_shared_bytes + launch.shared_bytes; }
};

}  // namespace cinn_like::sim
