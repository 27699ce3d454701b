// A small kernel under construction, and ways to look into a finished one.
#pragma once

#include <gmock/gmock.h>

#include <vector>

#include "passes/kernel/kernel_builder.h"

namespace cinn_like::kir {

class KernelTest : public ::testing::Test {
 protected:
  static constexpr int kThreads = 64;
  static constexpr int kElements = 1 << 16;

  Kernel Finish() { return std::move(b).Finish(); }

  Builder b{/*blocks=*/4, kThreads};
  const int in = b.AddParameter(Buffer::kInput, kF32);
  const int out = b.AddParameter(Buffer::kOutput, kF32);
};

// The live instructions with this opcode, in order.
inline std::vector<Instruction> All(const Kernel& kernel, Opcode opcode) {
  std::vector<Instruction> found;
  ForEachInstruction(kernel, kernel.body, [&](Id id) {
    if (kernel[id].opcode == opcode) found.push_back(kernel[id]);
  });
  return found;
}

inline std::vector<int> LanesOf(const Kernel& kernel, Opcode opcode) {
  std::vector<int> lanes;
  for (const Instruction& access : All(kernel, opcode)) lanes.push_back(access.lanes);
  return lanes;
}

}  // namespace cinn_like::kir
