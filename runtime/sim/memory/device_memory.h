// The allocations of the simulated device, and the buffers that a launch's arguments make of them.
#pragma once

#include <cstdint>
#include <map>

#include "runtime/driver.h"
#include "runtime/sim/machine/grid.h"
#include "runtime/sim/memory/memory.h"

namespace cinn_like::sim {

class DeviceMemory {
 public:
  struct Location {
    Memory* memory;
    int64_t offset;
    bool mapped;
  };

  absl::StatusOr<DeviceAddress> Allocate(int64_t bytes, bool mapped);
  void Free(DeviceAddress address) { allocations_.erase(address); }
  // It is an error unless one allocation holds all the bytes.
  absl::StatusOr<Location> Find(DeviceAddress address, int64_t bytes);

  // Fills in the grid's parameters, buffers and shadows. A variable gets its memory when a launch
  // first needs it, and keeps its contents from then on.
  absl::Status Bind(Grid& grid);

 private:
  struct Allocation {
    Memory memory;
    bool mapped;
  };

  absl::Status BindArguments(Grid& grid);
  absl::Status BindVariables(Grid& grid);

  // Addresses are never reused, so a stale pointer is always caught.
  DeviceAddress next_ = DeviceAddress{1} << 40;
  std::map<DeviceAddress, Allocation> allocations_;
  std::map<const Variable*, Memory> variables_;
};

}  // namespace cinn_like::sim
