// Orders a kernel's ops so that diverged lanes reconverge. A warp always runs its lanes of lowest
// rank. Every block ranks after those that lead to it, and a loop's exits rank after its body, so
// lanes wait for each other at joins wherever the compiler has placed the side blocks.
#pragma once

#include <vector>

#include "runtime/sim/decoding/kernel.h"

namespace cinn_like::sim {

struct BasicBlock {
  // A range of ops.
  int begin = 0;
  int end = 0;
  std::vector<int> predecessors;
};

// Sets `rank` and `ends_block`, and returns the reachable blocks in order of rank, the entry first.
// The last op must divert all lanes.
std::vector<BasicBlock> RankOps(std::vector<Op>& ops);

}  // namespace cinn_like::sim
