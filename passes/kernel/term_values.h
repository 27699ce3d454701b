// Evaluates a group's terms at one place. Each kind of group says what a place is.
#pragma once

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "passes/group/group.h"
#include "passes/kernel/kernel_builder.h"

namespace cinn_like {

// What the groups of one launch are lowered with.
struct LoweringContext {
  const Graph& graph;
  // From RoundedNodes.
  const std::vector<bool>& rounded;
  kir::Builder& builder;
  // From UsableSms.
  Expr sms;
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

class TermValues {
 public:
  virtual ~TermValues() = default;

  // In the term's compute type. Where the place does not exist, this is some harmless value.
  kir::Id Value(TermId id);
  // A load, as it is in memory, and whether it happens.
  kir::Id Loaded(TermId id);

  kir::Id MaskOf(const Term& term);
  // Says that the term gives this.
  void SetLoaded(TermId id, kir::Id value);
  void Store(const Stage& stage);

  Expr Here(Expr position) { return here_(position); }
  // Whether the place exists.
  virtual kir::Id Mask() const = 0;

 protected:
  // `here` replaces the group's symbols.
  TermValues(LoweringContext& context, const Group& group, Substitution here);
  TermValues(const TermValues&) = default;
  TermValues(TermValues&&) = default;

  LoweringContext& context() const { return *context_; }

 private:
  // The masks of just those axes along which the term varies, so that places can share it.
  virtual kir::Id Exists(const Term& term) const = 0;
  virtual kir::Id Result(const Term& term) const = 0;

  // Rounded to the term's type. What comes from a load or a bit-cast has all its bits.
  kir::Id InOwnType(TermId id);
  kir::Id Compute(TermId id);
  kir::Id CheckIndex(const Term& term);
  kir::Id Round(const Term& term, kir::Id value) const;

  LoweringContext* context_;
  const Group* group_;
  Substitution here_;
  std::vector<kir::Id> values_;
};

}  // namespace cinn_like
