// A described GPU on which small tensors reach the schedules of large ones.
#pragma once

#include <algorithm>

#include "hlir/target.h"

namespace cinn_like {

// The card's architecture with 8 SMs of 32 KiB, so that rows outgrow a block and a cluster at small
// sizes. All else is the H100's, so that plans are the same on every card.
inline Gpu Shrunk(const Gpu& card) {
  Gpu small = H100();
  small.arch = card.arch;
  small.max_cluster = card.max_cluster;
  small.threads_per_sm = std::min(small.threads_per_sm, card.threads_per_sm);
  small.dram_bandwidth *= 8.0 / small.sm_count;
  small.sm_count = 8;
  small.shared_bytes_per_block = int64_t{32} << 10;
  small.l2_bytes = int64_t{64} << 10;
  return small;
}

}  // namespace cinn_like
