// Evaluates a group's terms at one point of its axes.
#pragma once

#include <optional>
#include <vector>

#include "passes/group/group.h"
#include "passes/kernel/accumulator.h"

namespace cinn_like {

// Where a row's keys lie in memory. If they are `padded`, a slot is left out after every eight.
struct KeyRow {
  Expr SlotOf(Expr rank) const { return first + rank + (padded ? rank / 8 : 0); }

  int buffer;
  Expr first;
  bool padded = false;
};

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
  // The processors that a resident grid may fill, if the back end has such grids.
  Expr sms;
  // For each Stage::kSort that has run, by its node: the results of the row at hand.
  absl::flat_hash_map<NodeId, KeyRow> sorted;
};

// A place on an axis. It may lie past the end, and then `mask` fails.
struct Place {
  Expr index;
  kir::Id mask = kir::kNone;
};

// `place.index` stands for `symbol`, unless that is a constant.
struct OnAxis {
  Axis axis;
  Expr symbol;
  Place place;
};

// For each stage, its accumulator in one row, if it has one.
using RowResults = std::vector<std::optional<Accumulator>>;

Accumulator AccumulatorFor(kir::Builder& builder, const Group& group, const Stage& stage);

class Point {
 public:
  // Nothing is read or written unless `live` holds. `results` must outlive the point.
  Point(LoweringContext& context, const Group& group, absl::Span<const OnAxis> axes,
        const RowResults* results = nullptr, kir::Id live = kir::kNone);
  // `inner` is on an axis of this `length`.
  Point(LoweringContext& context, const Group& group, Place row, Place inner, Expr length,
        const RowResults* results = nullptr, kir::Id live = kir::kNone)
      : Point(context, group,
              {{Axis::kRow, group.row(), row}, {Axis::kInner, Group::Inner(length), inner}},
              results, live) {}

  // In the term's compute type. Where the point does not exist, this is some harmless value.
  kir::Id Value(TermId id);
  // Rounded to the term's type. What comes from a load or a bit-cast has all its bits.
  kir::Id InOwnType(TermId id);
  // A load, as it is in memory, and whether it happens.
  kir::Id Loaded(TermId id);
  Expr PositionOf(TermId id) { return Here(group_->terms[id].position); }
  kir::Id MaskOf(const Term& term);
  // These say what a term, or each field of a stage, gives here.
  void SetLoaded(TermId id, kir::Id value);
  void SetResult(int stage, State fields) { given_.emplace_back(stage, std::move(fields)); }
  const State& GivenResult(int stage) const {
    return std::ranges::find(given_, stage, &std::pair<int, State>::first)->second;
  }

  void Store(const Stage& stage);
  // Runs all the stores that keep these axes.
  void StoreAll(AxisSet axes);
  // What a reduction takes from here.
  Contribution ContributionTo(const Stage& stage);

  // A term's value as an index, clamped to [0, most].
  Expr Count(TermId id, Expr most);

  Expr Here(Expr position) { return here_(position); }
  Place On(Axis axis) const;
  // Whether the point exists.
  kir::Id Mask() const;

 private:
  // Narrows the mask to the points that the stage takes.
  kir::Id TakenBy(const Stage& stage, kir::Id mask) const;
  kir::Id Result(const Term& term) const;
  kir::Id SortedKey(const Term& term);
  void Scatter(const Stage& stage);
  kir::Id Compute(TermId id);
  kir::Id CheckIndex(const Term& term);
  kir::Id Round(const Term& term, kir::Id value) const;

  LoweringContext* context_;
  const Group* group_;
  absl::InlinedVector<OnAxis, 3> axes_;
  const RowResults* results_;
  kir::Id live_;
  Substitution here_;
  std::vector<std::pair<int, State>> given_;
  std::vector<kir::Id> values_;
};

}  // namespace cinn_like
