#include "passes/kernel/kernel_passes.h"

namespace cinn_like::kir {

void RemoveDeadCode(Kernel& kernel) {
  std::vector<bool> live(kernel.instructions.size());
  std::vector<Id> pending;
  const auto keep = [&](Id id) {
    if (!live[id]) pending.push_back(id);
    live[id] = true;
  };
  ForEachInstruction(kernel, kernel.body, [&](Id id) {
    if (HasEffect(kernel[id].opcode)) keep(id);
  });
  while (!pending.empty()) {
    const Id id = pending.back();
    pending.pop_back();
    ForEachUse(kernel[id], keep);
  }
  kernel.body = RewriteBlocks(kernel, kernel.body, [&](Block block) {
    std::erase_if(block, [&](Id id) { return !live[id]; });
    return block;
  });
}

}  // namespace cinn_like::kir
