// wgmma.mma_async. The product is formed when the warpgroup's last warp issues it. What makes it
// asynchronous is that its registers and shared memory stay out of bounds until its wait.
#pragma once

#include <cstdint>

#include "runtime/sim/decoding/kernel.h"
#include "runtime/sim/instructions/fragments.h"

namespace cinn_like::sim {

// An op's `immediate`.
struct alignas(int64_t) WgmmaForm {
  Element element = Element::kHalf;
  Element right = Element::kHalf;
  bool a_in_registers = false;
  // The operand's elements are adjacent along M or N instead of K.
  bool a_transposed = false;
  bool b_transposed = false;
  uint16_t columns = 0;
};

// The inputs are the scale-d predicate, B's descriptor, A's descriptor or its four words, and the
// accumulators, which are also the outputs.
void RunWgmma(const Op& op, Warp& warp, LaneMask lanes);

void RunWgmmaFence(const Op& op, Warp& warp, LaneMask lanes);
void RunWgmmaCommit(const Op& op, Warp& warp, LaneMask lanes);
// `immediate` groups may stay unfinished.
void RunWgmmaWait(const Op& op, Warp& warp, LaneMask lanes);

}  // namespace cinn_like::sim
