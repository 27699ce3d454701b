#include "passes/kernel/point.h"

#include <glog/logging.h>

#include <algorithm>
#include <cmath>

namespace cinn_like {

using kir::Id;
using kir::kNone;

Accumulator AccumulatorFor(kir::Builder& builder, const Group& group, const Stage& stage) {
  return {builder, stage.combiner, group.terms[stage.value].dtype, Typical(stage.least)};
}

Point::Point(LoweringContext& context, const Group& group, absl::Span<const OnAxis> axes,
             const RowResults* results, Id live)
    : context_(&context),
      group_(&group),
      axes_(axes.begin(), axes.end()),
      results_(results),
      live_(live),
      values_(group.terms.size(), kNone) {
  for (const auto& [axis, symbol, place] : axes) {
    if (!symbol.is_constant()) here_.Replace(symbol, place.index);
  }
}

Place Point::On(Axis axis) const { return std::ranges::find(axes_, axis, &OnAxis::axis)->place; }

Id Point::Mask() const {
  Id all = live_;
  for (const OnAxis& on : axes_) all = context_->builder.Both(all, on.place.mask);
  return all;
}

Id Point::TakenBy(const Stage& stage, Id mask) const {
  kir::Builder& b = context_->builder;
  if (!stage.visits_segments()) return mask;
  return b.Both(mask, b.Below(On(Axis::kInner).index % group_->segment, 1));
}

// A row that does not exist may fold anything, since nothing stores its result.
Contribution Point::ContributionTo(const Stage& stage) {
  if (stage.reduces_columns() || stage.reduces_matrix())
    return {Value(stage.value), Mask(), On(stage.reduces_columns() ? Axis::kN : Axis::kM).index};
  auto [index, mask] = On(Axis::kInner);
  if (stage.reduces_segments()) index = index % group_->segment;
  if (stage.visits_segments()) index = index / group_->segment;
  return {Value(stage.value), TakenBy(stage, stage.folds_rows() ? Mask() : mask), index};
}

void Point::StoreAll(AxisSet axes) {
  for (const Stage& stage : group_->stages) {
    if (stage.kind == Stage::kStore && stage.keeps == axes) Store(stage);
  }
}

Id Point::Result(const Term& term) const {
  const auto given = std::ranges::find(given_, term.stage, &std::pair<int, State>::first);
  const Id result = given != given_.end() ? given->second[term.field]
                                          : (*results_)[term.stage].value().Result(term.field);
  // For these two, the state without elements does not give what a reduction of nothing does.
  const Combiner combiner = group_->stages[term.stage].combiner;
  const bool is_mean = combiner == Combiner::kMoments && term.field == 0;
  if (!is_mean && (combiner != Combiner::kMaxAndExpSum || term.field == 0)) return result;
  const Node& node = context_->graph[term.node];
  Expr count = 1;
  for (int axis : node.As<op::Reduce>()->axes)
    count = count * context_->graph[node.operands[0]].type.shape[axis];
  if (count.range().min > 0) return result;
  kir::Builder& b = context_->builder;
  return b.Select(b.Below(0, count), result, b.Constant(b.TypeOf(result), is_mean ? NAN : 0));
}

Id Point::SortedKey(const Term& term) {
  kir::Builder& b = context_->builder;
  const Stage& stage = group_->stages[term.stage];
  const Expr rank = here_(term.position);
  if (stage.kind == Stage::kSort) {
    const KeyRow& row = context_->sorted.at(term.node);
    return b.Load(row.buffer, row.SlotOf(rank), b.Both(MaskOf(term), b.Below(0, stage.least)));
  }
  const State& least = (*results_)[term.stage].value().state;
  Id key = least[0];
  for (int64_t i = 1; i < stage.least.value(); ++i) key = b.Select(b.Below(rank, i), key, least[i]);
  return key;
}

Expr Point::Count(TermId id, Expr most) {
  kir::Builder& b = context_->builder;
  const Id count = b.Apply(ScalarOp::kMax, {b.Convert(Value(id), kI64), b.IndexValue(0)});
  return b.BindValue("count", b.Apply(ScalarOp::kMin, {count, b.IndexValue(most)}), most + 1);
}

Id Point::Value(TermId id) {
  if (values_[id] == kNone) values_[id] = Compute(id);
  return values_[id];
}

Id Point::Loaded(TermId id) {
  const Term& term = group_->terms[id];
  for (TermId index : term.operands) Value(index);
  return context_->builder.Load(context_->buffers.at(term.node), here_(term.position),
                                MaskOf(term));
}

void Point::SetLoaded(TermId id, Id value) {
  values_[id] = context_->builder.Convert(value, ComputeType(group_->terms[id].dtype));
}

void Point::Scatter(const Stage& stage) {
  kir::Builder& b = context_->builder;
  Id value = Value(stage.value);
  const Id index = b.Convert(Value(group_->terms[stage.row_index].operands[0]), kU64);
  const Expr rows = IndexedExtent(context_->graph, context_->graph[stage.node]);
  const Id mask = b.Both(TakenBy(stage, Mask()),
                         b.Apply(ScalarOp::kLess, {index, b.Convert(b.IndexValue(rows), kU64)}));
  const int buffer = context_->buffers.at(stage.node);
  const Expr position = here_(stage.position);
  if (stage.accumulates) {
    const Id before = b.Convert(b.Load(buffer, position, mask), b.TypeOf(value));
    value = b.Apply(StepOf(stage.combiner), {before, value});
  }
  b.Store(buffer, position, value, mask);
}

void Point::Store(const Stage& stage) {
  if (stage.scatters()) return Scatter(stage);
  const Id value = InOwnType(stage.value);
  context_->builder.Store(context_->buffers.at(stage.node), here_(stage.position), value,
                          TakenBy(stage, Mask()));
}

Id Point::InOwnType(TermId id) {
  kir::Builder& b = context_->builder;
  const Term& term = group_->terms[id];
  if (term.kind == Term::kMap && IsNarrowFloat(term.dtype) && term.operands.size() == 1) {
    if (term.map.op == ScalarOp::kCopy) return InOwnType(term.operands[0]);
    if (term.map.op == ScalarOp::kBitCast) return b.Apply(term.map, {InOwnType(term.operands[0])});
  }
  // The builder undoes the widening of a load.
  return b.Convert(Value(id), term.dtype);
}

Id Point::Compute(TermId id) {
  kir::Builder& b = context_->builder;
  const Term& term = group_->terms[id];
  absl::InlinedVector<Id, 3> operands;
  for (TermId operand : term.operands) operands.push_back(Value(operand));
  switch (term.kind) {
    case Term::kConstant:
      return b.Constant(term.constant.CastTo(ComputeType(term.dtype)));
    case Term::kPosition:
      return b.IndexValue(here_(term.position));
    case Term::kNegative: {
      const Id negative = b.Below(here_(term.position), 0);
      return negative == kNone ? b.Constant(kBool, 1) : negative;
    }
    case Term::kLoad:
      return b.Convert(Loaded(id), ComputeType(term.dtype));
    case Term::kIndex:
      return CheckIndex(term);
    case Term::kResult:
      return group_->stages[term.stage].least != 0 ? SortedKey(term) : Round(term, Result(term));
    case Term::kStaged:
    case Term::kMap:
      break;
  }
  CHECK(term.kind == Term::kMap) << "a staged term has not been given its value";
  if (term.map.op == ScalarOp::kBitCast)
    return b.Convert(b.Apply(term.map, {InOwnType(term.operands[0])}), ComputeType(term.dtype));
  if (term.map.to && !term.map.rounds()) return Round(term, operands[0]);
  // Both 16-bit floats hold every byte exactly, so there is nothing to round.
  if (term.map.to && IsNarrowFloat(term.dtype) && SizeOf(b.TypeOf(operands[0])) == 1)
    return b.Convert(operands[0], kF32);
  if (term.map.to) return b.Convert(b.Convert(operands[0], term.dtype), ComputeType(term.dtype));
  if (term.map.op == ScalarOp::kSelect)
    return Round(term, b.Select(operands[0], operands[1], operands[2]));
  return Round(term, b.Apply(term.map, operands));
}

Id Point::CheckIndex(const Term& term) {
  using enum ScalarOp;
  kir::Builder& b = context_->builder;
  const Node& node = context_->graph[term.node];
  const Expr extent = IndexedExtent(context_->graph, node);

  const Id given = Value(term.operands[0]);
  const Id zero = b.Constant(kI64, 0);
  Id index = b.Convert(given, kI64);
  if (node.ChecksIndices() && IsSigned(b.TypeOf(given))) {
    index = b.Select(b.Apply(kLess, {index, zero}), b.Apply(kAdd, {index, b.IndexValue(extent)}),
                     index);
  }
  const Id outside =
      b.Apply(kLessEqual, {b.Convert(b.IndexValue(extent), kU64), b.Convert(index, kU64)});
  if (node.ChecksIndices()) {
    b.Emit({.opcode = kir::Opcode::kFault,
            .mask = b.Both(MaskOf(term), outside),
            .immediate = context_->faults.at(term.node)});
  }
  index = b.Select(outside, node.ChecksIndices() ? zero : b.IndexValue(Max(extent - 1, 0)), index);
  here_.Replace(term.position, b.BindValue("gathered", index, extent));
  return index;
}

Id Point::Round(const Term& term, Id value) const {
  if (!IsNarrowFloat(term.dtype) || term.node == kNoNode || !context_->rounded[term.node])
    return value;
  return context_->builder.Convert(context_->builder.Convert(value, term.dtype), kF32);
}

Id Point::MaskOf(const Term& term) {
  kir::Builder& b = context_->builder;
  // Only the axes along which the term varies count, so that points can share it.
  Id exists = live_;
  for (const OnAxis& on : axes_) {
    if (term.axes.Has(on.axis)) exists = b.Both(exists, on.place.mask);
  }
  if (term.guard == kNoTerm) return exists;
  const Id guard = Value(term.guard);
  return guard == b.Constant(kBool, 1) ? exists : b.Both(exists, guard);
}

}  // namespace cinn_like
