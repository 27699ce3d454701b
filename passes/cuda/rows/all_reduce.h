// Combines the accumulators of the threads that share a row, in a fixed order, and leaves the
// result in all of them. Each function takes several accumulators, which then share its barriers.
#pragma once

#include <algorithm>
#include <vector>

#include "absl/functional/function_ref.h"
#include "hlir/target.h"
#include "passes/kernel/loops.h"

namespace cinn_like::cuda {

using Accumulators = std::vector<Accumulator*>;

// One of the two axes of a block's threads: either the fastest, or the slowest.
struct ThreadAxis {
  int threads = 1;
  // The distance between neighbours on it.
  int stride = 1;

  // How many of its threads one warp holds.
  int lanes() const { return std::clamp(Gpu::kWarpSize / stride, 1, threads); }
  // A thread's place on this axis, and on the other.
  Expr Along(Expr thread) const { return thread / stride % threads; }
  Expr Across(Expr thread) const { return stride == 1 ? thread / threads : thread % stride; }
};

// Slots in memory through which threads pass the states of some accumulators.
class Mailbox {
 public:
  Mailbox(kir::Builder& builder, kir::Buffer::Space space, Accumulators accumulators, Expr slots);

  void Put(Expr slot, kir::Id mask) const;
  // Sets each accumulator to the merger of slots `slot_of(first + i * stride)`, for all of those
  // numbers that are below `count`. Where `mask` fails, that is nothing. The merges are unrolled
  // for the most that `count` can be.
  void Collect(Expr first, int64_t stride, Expr count, absl::FunctionRef<Expr(Expr)> slot_of,
               kir::Id mask = kir::kNone) const;
  // Likewise from one slot in each of those blocks of the cluster. `stride` divides `count`.
  void CollectFromPeers(Expr first, int64_t stride, int64_t count, Expr slot) const;

  // The same slots, for other accumulators of the same kinds.
  Mailbox For(Accumulators accumulators) const;

 private:
  kir::Builder* builder_;
  Accumulators accumulators_;
  std::vector<StateTable> tables_;
};

// The rows of a block while their accumulators are combined. Where each thread has several rows, as
// in a column reduction, it would repeat every merge for each of them. So they are dealt out
// instead, one to a thread, with fewer threads for each.
class SharedRows {
 public:
  // `rows` has the accumulators of each of the thread's rows.
  SharedRows(kir::Builder& builder, ThreadAxis axis, std::vector<Accumulators> rows);

  // What is still to be combined, and across which threads.
  const Accumulators& accumulators() const { return accumulators_; }
  ThreadAxis axis() const { return axis_; }
  // Gives each thread the results of its own rows.
  void HandBack() const;

 private:
  Expr SlotOf(int row) const;

  kir::Builder& builder_;
  ThreadAxis own_axis_;
  ThreadAxis axis_;
  std::vector<Accumulators> rows_;
  std::vector<Accumulator> dealt_;
  Accumulators accumulators_;
};

// In a loop, a `bank` that is 0 and 1 in turn saves the barrier before the next trip.
void AllReduceInBlock(kir::Builder& builder, ThreadAxis axis, const Accumulators& accumulators,
                      Expr bank = 0);

// Goes on from there to the `blocks` of a cluster. A block must then pass a cluster barrier before
// it exits or comes here again, since its peers read its shared memory.
void AllReduceInCluster(kir::Builder& builder, ThreadAxis axis, int64_t blocks,
                        const Accumulators& accumulators);

}  // namespace cinn_like::cuda
