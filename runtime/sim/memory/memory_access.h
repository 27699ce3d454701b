// The handlers that touch memory. Each checks bounds, alignment and races, and counts the traffic.
//
// An op's first two inputs are the words of its address, to which `immediate` is added. Data is in
// whole words, the lowest first: a load's outputs, or a store's remaining inputs.
#pragma once

#include "runtime/sim/decoding/kernel.h"

namespace cinn_like::sim {

inline constexpr int kMaxAccessBytes = 32;

// `bytes` is a power of two up to kMaxAccessBytes.
Handler LoadHandler(int bytes);
Handler StoreHandler(int bytes);
// Its data inputs are two 64-bit operands, and its outputs, if any, take the old contents.
Handler AtomicHandler(int bytes);

}  // namespace cinn_like::sim
