// PTX names thousands of registers of which few are live at once. Sharing their storage keeps a
// block's registers in the host's cache, and a whole cooperative grid's in its memory.
#pragma once

#include <vector>

#include "runtime/sim/decoding/control_flow.h"
#include "runtime/sim/decoding/kernel.h"

namespace cinn_like::sim {

// Renumbers the slots of the reachable ops, and sets `register_words` and `uninitialized`.
// `is_temporary` has an entry for each word: whether it is dead between PTX instructions.
void PackRegisters(const std::vector<BasicBlock>& blocks, const std::vector<bool>& is_temporary,
                   Kernel& kernel);

}  // namespace cinn_like::sim
