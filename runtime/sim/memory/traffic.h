// What a warp's memory request would cost the hardware.
#pragma once

#include <cstdint>

#include "runtime/sim/counters.h"
#include "runtime/sim/machine/lanes.h"

namespace cinn_like::sim {

// The aligned accesses that one or more lanes of an instruction make to one memory.
struct Request {
  PerLane<uint64_t> offsets;
  LaneMask lanes;
  int bytes;
};

// Adds a global request to `traffic`. `touched` has a bit for each byte of the buffer from offset
// `origin`, a multiple of 64, and may be shared by host threads.
void CountTraffic(const Request& request, uint64_t origin, uint64_t* touched,
                  BufferTraffic& traffic);

// The same for `bytes` adjacent bytes that a tensor copy reads.
void CountRun(uint64_t offset, int64_t bytes, uint64_t origin, uint64_t* touched,
              BufferTraffic& traffic);

// The wavefronts that a shared request needs beyond one for each 128 bytes of its lanes.
int CountBankConflicts(const Request& request);

}  // namespace cinn_like::sim
