// Evaluates a group's terms at one point of one row.
#pragma once

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "passes/group/group.h"
#include "passes/lower/accumulator.h"
#include "passes/lower/kernel_builder.h"

namespace cinn_like {

// What the groups of one launch are lowered with.
struct LoweringContext {
  const Graph& graph;
  // From RoundedNodes.
  const std::vector<bool>& rounded;
  kir::Builder& builder;
  // The kernel's parameter for each tensor that it reads or writes.
  absl::flat_hash_map<NodeId, int> buffers;
  // The number by which each gather reports an index out of range.
  absl::flat_hash_map<NodeId, int> faults;
};

// A place on an axis. It may lie past the end, and then `mask` fails.
struct Place {
  Expr index;
  kir::Id mask = kir::kNone;
};

// For each stage, its accumulator in one row, if it has one.
using RowResults = std::vector<std::optional<Accumulator>>;

class Point {
 public:
  // `inner` is on an axis of this `length`. `results` must outlive the point.
  Point(LoweringContext& context, const Group& group, Place row, Place inner, int64_t length,
        const RowResults& results);

  // In the term's compute type. Where the point does not exist, this is some harmless value.
  kir::Id Value(TermId id);
  // A load, as it is in memory.
  kir::Id Loaded(TermId id);
  // Says that the load gives this.
  void SetLoaded(TermId id, kir::Id value);
  void Store(const Stage& stage);

  Expr inner() const { return inner_.index; }
  // Whether it exists along the inner axis, and whether it exists at all.
  kir::Id inner_mask() const { return inner_.mask; }
  kir::Id Mask() const { return context_->builder.Both(row_.mask, inner_.mask); }

 private:
  kir::Id Compute(TermId id);
  kir::Id CheckIndex(const Term& term);
  kir::Id Round(const Term& term, kir::Id value) const;
  // The masks of just those axes along which the term varies, so that points can share it.
  kir::Id MaskOf(const Term& term);

  LoweringContext* context_;
  const Group* group_;
  const RowResults* results_;
  Place row_;
  Place inner_;
  Substitution here_;
  std::vector<kir::Id> values_;
};

}  // namespace cinn_like
