#include "passes/kernel/term_values.h"

#include <algorithm>
#include <utility>

namespace cinn_like {

using kir::Id;
using kir::kNone;

TermValues::TermValues(LoweringContext& context, const Group& group, Substitution here)
    : context_(&context),
      group_(&group),
      here_(std::move(here)),
      values_(group.terms.size(), kNone) {}

Id TermValues::Value(TermId id) {
  if (values_[id] == kNone) values_[id] = Compute(id);
  return values_[id];
}

Id TermValues::Loaded(TermId id) {
  const Term& term = group_->terms[id];
  for (TermId index : term.operands) Value(index);
  return context_->builder.Load(context_->buffers.at(term.node), here_(term.position),
                                MaskOf(term));
}

void TermValues::SetLoaded(TermId id, Id value) {
  values_[id] = context_->builder.Convert(value, ComputeType(group_->terms[id].dtype));
}

void TermValues::Store(const Stage& stage) {
  const Id value = InOwnType(stage.value);
  context_->builder.Store(context_->buffers.at(stage.node), here_(stage.position), value, Mask());
}

Id TermValues::InOwnType(TermId id) {
  kir::Builder& b = context_->builder;
  const Term& term = group_->terms[id];
  if (term.kind == Term::kMap && IsNarrowFloat(term.dtype) && term.operands.size() == 1) {
    if (term.map.op == ScalarOp::kCopy) return InOwnType(term.operands[0]);
    if (term.map.op == ScalarOp::kBitCast) return b.Apply(term.map, {InOwnType(term.operands[0])});
  }
  // The builder undoes the widening of a load.
  return b.Convert(Value(id), term.dtype);
}

Id TermValues::Compute(TermId id) {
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
      return Round(term, Result(term));
    case Term::kMap:
      break;
  }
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

Id TermValues::CheckIndex(const Term& term) {
  using enum ScalarOp;
  kir::Builder& b = context_->builder;
  const Node& gather = context_->graph[term.node];
  const std::vector<int>& follows = gather.As<op::Gather>()->follows;
  const auto axis =
      std::find(follows.begin(), follows.end(), op::Gather::kIndexed) - follows.begin();
  const Expr extent = context_->graph[gather.operands[0]].type.shape[axis];

  const Id given = Value(term.operands[0]);
  const Id zero = b.Constant(kI64, 0);
  Id index = b.Convert(given, kI64);
  if (IsSigned(b.TypeOf(given))) {
    index = b.Select(b.Apply(kLess, {index, zero}), b.Apply(kAdd, {index, b.IndexValue(extent)}),
                     index);
  }
  const Id outside =
      b.Apply(kLessEqual, {b.Convert(b.IndexValue(extent), kU64), b.Convert(index, kU64)});
  b.Emit({.opcode = kir::Opcode::kFault,
          .mask = b.Both(MaskOf(term), outside),
          .immediate = context_->faults.at(term.node)});
  index = b.Select(outside, zero, index);
  here_.Replace(term.position, b.BindValue("gathered", index, extent));
  return index;
}

Id TermValues::Round(const Term& term, Id value) const {
  if (!IsNarrowFloat(term.dtype) || term.node == kNoNode || !context_->rounded[term.node])
    return value;
  return context_->builder.Convert(context_->builder.Convert(value, term.dtype), kF32);
}

Id TermValues::MaskOf(const Term& term) {
  kir::Builder& b = context_->builder;
  const Id exists = Exists(term);
  if (term.guard == kNoTerm) return exists;
  const Id guard = Value(term.guard);
  return guard == b.Constant(kBool, 1) ? exists : b.Both(exists, guard);
}

}  // namespace cinn_like
