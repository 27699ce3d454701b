// The running state of a reduction, and each combiner's arithmetic on it.
#pragma once

#include "absl/container/inlined_vector.h"
#include "hlir/op.h"
#include "passes/group/group.h"
#include "passes/kernel/kernel_builder.h"

namespace cinn_like {

// One element on its way into a reduction. It is left out where `mask` fails.
struct Contribution {
  kir::Id value;
  kir::Id mask;
  // Its place in the row.
  Expr position;
};

using State = absl::InlinedVector<kir::Id, 3>;

// What changes nothing when a scan folds it in, not even the sign of a zero.
Scalar ScanIdentity(Combiner combiner, DType dtype);
// The type in which a scan carries its total on. A float32 sum would soon lose its small terms.
DType CarryType(Combiner combiner, DType dtype);

class Accumulator {
 public:
  // Holds no elements yet. `dtype` is that of the values. A minimum may keep several of the
  // `least`: its state has the next power of two of them, in ascending order.
  Accumulator(kir::Builder& builder, Combiner combiner, DType dtype, int64_t least = 1);

  void Add(absl::Span<const Contribution> batch);
  // Merging a into b gives the same bits as merging b into a, so the threads of a butterfly
  // exchange all end up with one result.
  void Merge(const State& other);
  // One step of a butterfly: merges with the thread or lane that is `distance` away.
  void MergeShuffled(int64_t distance);
  // Becomes the merger of `parts`, in their order. That is cheaper than merging them one by one.
  void Assign(absl::Span<const State> parts);
  kir::Id Result(int field) const;
  State Results() const;

  // The state with no elements.
  State Identity() const;

  State state;

 private:
  kir::Builder* builder_;
  Combiner combiner_;
  DType dtype_;
  size_t least_;
};

// One step of a dot, without tensor cores. It takes no op::Dot::kPairs.
kir::Id MultiplyAdd(kir::Builder& builder, const DotShape& shape, kir::Id left, kir::Id right,
                    kir::Id sum);

}  // namespace cinn_like
