// Loops that carry the states of reductions, and tables that hold them.
#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "passes/kernel/accumulator.h"

namespace cinn_like {

using Carried = std::vector<kir::Id*>;
void AddStates(Accumulator& accumulator, Carried& carried);

// A loop by steps of one. It is left out if it provably has no trips, and is only its body if one.
void Repeat(kir::Builder& builder, absl::string_view name, Expr first, Expr limit,
            const Carried& carried, absl::FunctionRef<void(Expr)> body);

// The same for a body that folds into the accumulators, and has at most `most` trips. If those may
// be many, each block of them starts afresh, so that no sum grows by very many small steps.
// `others` are only carried.
void Fold(kir::Builder& builder, absl::string_view name, Expr first, Expr limit, Expr most,
          const std::vector<Accumulator*>& accumulators, absl::FunctionRef<void(Expr)> body,
          const Carried& others = {});

// Slots in memory for the states of accumulators of one kind.
class StateTable {
 public:
  StateTable(kir::Builder& builder, kir::Buffer::Space space, const Accumulator& like, Expr slots);

  State Get(Expr slot) const;
  // From the shared memory of a block of the cluster.
  State GetFromPeer(Expr slot, Expr block) const;

  void Put(Expr slot, const State& state, kir::Id mask = kir::kNone) const;
  // Merges `count` slots that lie `stride` apart into the accumulator, in order.
  Accumulator Merged(Accumulator accumulator, Expr first, Expr stride, Expr count) const;

  // One for each part of the state.
  const std::vector<int>& buffers() const { return buffers_; }

 private:
  kir::Builder* builder_;
  std::vector<int> buffers_;
};

}  // namespace cinn_like
