// What the lanes of a vector do together, and the tables that all kernels for a CPU use.
#pragma once

#include <vector>

#include "passes/kernel/loops.h"

namespace cinn_like::cpu {

// Merges the lanes' states in a fixed order, and leaves scalars.
void ReduceAcrossLanes(kir::Builder& builder, Accumulator& accumulator);

// Turns a square of as many vectors as there are lanes.
void TransposeSquare(kir::Builder& builder, absl::Span<kir::Id> vectors);

// Slots in memory for the states of accumulators of one kind.
class StateTable {
 public:
  StateTable(kir::Builder& builder, kir::Buffer::Space space, const Accumulator& like, Expr slots);

  State Get(Expr slot) const;
  void Put(Expr slot, const State& state) const;
  // Merges `count` slots that lie `stride` apart into the accumulator, in order.
  Accumulator Merged(Accumulator accumulator, Expr first, Expr stride, Expr count) const;

 private:
  kir::Builder* builder_;
  std::vector<int> buffers_;
};

}  // namespace cinn_like::cpu
