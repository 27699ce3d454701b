#include "passes/group/term_builder.h"

#include <algorithm>

#include "hlir/expr_bounds.h"

namespace cinn_like {

void TermBuilder::BeginStage(const Stage& stage) {
  using enum Axis;
  length_ = stage.length;
  symbols_.clear();
  if (!group_.dot) symbols_ = {{kRow, group_.row()}, {kInner, Group::Inner(length_)}};
  for (Axis axis : {kBatch, kM, kN, kK, kDepth}) {
    if (stage.keeps.Has(axis) || stage.folds.Has(axis))
      symbols_.emplace_back(axis, group_.dot->IndexOf(axis));
  }
}

TermId TermBuilder::Emit(NodeId node, Expr position, TermId guard) {
  // Views make no terms, so they are bounded through the count of all that was visited.
  if (!refusal_ && (group_.terms.size() > kMaxTerms || made_.size() > size_t{4} * kMaxTerms)) {
    refusal_ = Refusal{"limit", absl::StrCat("one kernel would compute more than ", kMaxTerms,
                                             " values per element")};
  }
  if (refusal_) return group_.terms.empty() ? Add({}) : 0;
  if (!subgraph_[node].loaded && subgraph_.graph()[node].operands.empty()) guard = kNoTerm;
  const std::tuple key(node, position, guard);
  if (const auto found = made_.find(key); found != made_.end()) return found->second;
  const TermId term = Make(node, position, guard);
  return made_[key] = term;
}

TermId TermBuilder::EmitMoved(NodeId node, Expr position, TermId guard) {
  if (!refusal_ && IsTooIntricate(position, kKernelIndexBudget) && CanBeCut()) {
    refusal_ =
        Refusal{"limit", absl::StrCat("one kernel would reach '", subgraph_.graph()[node].name,
                                      "' through so many views that its index would be too "
                                      "intricate")};
  }
  return Emit(node, position, guard);
}

bool TermBuilder::CanBeCut() const {
  const Graph& graph = subgraph_.graph();
  const std::vector<NodeId>& members = group_.members;
  return std::ranges::any_of(members, [&](NodeId member) {
    return member != members[0] && !AreFieldsOfOneReduction(graph[member], graph[members[0]]);
  });
}

TermId TermBuilder::Apply(ScalarOp op, DType dtype, absl::InlinedVector<TermId, 3> operands) {
  return Add({.kind = Term::kMap, .dtype = dtype, .map = {op}, .operands = std::move(operands)});
}

TermId TermBuilder::Position(Expr position) {
  return Add({.kind = Term::kPosition, .dtype = kI64, .position = position});
}

TermId TermBuilder::Index(NodeId id, TermId index, TermId guard) {
  const Expr extent = IndexedExtent(subgraph_.graph(), subgraph_.graph()[id]);
  return indices_.emplace_back(
      Add({.kind = Term::kIndex,
           .dtype = kI64,
           .node = id,
           .position = Expr::Index(absl::StrCat("gathered", indices_.size()), extent),
           .operands = {index},
           .guard = guard}));
}

TermId TermBuilder::Make(NodeId id, Expr position, TermId guard) {
  const Graph& graph = subgraph_.graph();
  const Node& node = graph[id];
  Term term{.dtype = node.type.dtype, .node = id};
  if (subgraph_[id].loaded) {
    term.kind = Term::kLoad;
    term.position = position;
    term.guard = guard;
    // The index on an axis of at most one element may vanish from the position, and its mask too.
    for (Expr extent : node.type.shape) {
      if (extent.range().max == 1) term.guard = Narrow(term.guard, -extent);
    }
  } else if (const auto* map = node.As<op::Map>()) {
    term.kind = Term::kMap;
    term.map = *map;
    for (NodeId operand : node.operands) term.operands.push_back(Emit(operand, position, guard));
  } else if (const auto* iota = node.As<op::Iota>()) {
    term.kind = Term::kPosition;
    term.position = position;
    // The start may be any int64, so it stays out of index arithmetic.
    if (iota->start != 0) return Apply(ScalarOp::kAdd, kI64, {Add(term), Position(iota->start)});
  } else if (node.Is<op::View>()) {
    return MakeView(node, CoordinatesOf(position, node.type.shape), guard);
  } else if (node.Is<op::Reshape>()) {
    return Emit(node.operands[0], position, guard);
  } else if (node.Is<op::Concat>()) {
    return MakeConcat(node, position, guard);
  } else if (node.Is<op::Gather>()) {
    return MakeGather(id, position, guard);
  } else if (IsReduction(node) || IsOnlyStored(node)) {
    return MakeResult(id, position);
  } else {
    term.constant = node.As<op::Constant>()->value.Get(0);
  }
  return Add(std::move(term));
}

Expr TermBuilder::PositionOf(const Coordinates& at, const Shape& shape) {
  const Expr position = Flatten(at, shape);
  if (!Product(shape).is_constant()) flattened_.try_emplace({position, shape}, at);
  return position;
}

Coordinates TermBuilder::CoordinatesOf(Expr position, const Shape& shape) const {
  const auto found = flattened_.empty() ? flattened_.end() : flattened_.find({position, shape});
  return found != flattened_.end() ? found->second : Unflatten(position, shape);
}

TermId TermBuilder::MakeView(const Node& view, const Coordinates& at, TermId guard) {
  const NodeId operand = view.operands[0];
  const Shape& shape = subgraph_.graph()[operand].type.shape;
  const Shape index = OperandIndex(view, shape, at);
  return EmitMoved(operand, PositionOf({index.begin(), index.end()}, shape), guard);
}

TermId TermBuilder::MakeConcat(const Node& node, Expr position, TermId guard) {
  const int axis = node.As<op::Concat>()->axis;
  Coordinates at = CoordinatesOf(position, node.type.shape);
  if (const std::optional<Roll> roll = AsRoll(subgraph_.graph(), node)) {
    at[axis] = (at[axis] + roll->by) % node.type.shape[axis];
    return MakeView(roll->whole, at, guard);
  }
  const Expr along = at[axis];
  TermId value = kNoTerm;
  Expr start = node.type.shape[axis];
  for (size_t i = node.operands.size(); i-- > 0;) {
    const Shape& shape = subgraph_.graph()[node.operands[i]].type.shape;
    const Expr end = std::exchange(start, start - shape[axis]);
    if (ProvablyLess(along, start) || ProvablyAtMost(end, along)) continue;
    // Wrapping keeps the position in range outside the part too, so that every proof stays sound.
    at[axis] = (along - start) % shape[axis];
    const auto inside = [&] { return Narrow(Narrow(guard, along - end), start - 1 - along); };
    const NodeId source = BeneathViews(subgraph_.graph(), node.operands[i]);
    const bool is_fill = subgraph_.graph()[source].Is<op::Constant>() && !subgraph_[source].loaded;
    const TermId part =
        is_fill ? Emit(source, 0) : EmitMoved(node.operands[i], PositionOf(at, shape), inside());
    // A load gives zero wherever its guard keeps it out, and so has its padding already.
    const auto pads = [&](TermId zero, TermId other) {
      const Term& constant = group_.terms[zero];
      const Term& load = group_.terms[other];
      return constant.kind == Term::kConstant && constant.constant.bits() == 0 &&
             (load.kind == Term::kLoad ||
              (load.kind == Term::kConstant && load.constant.bits() == 0));
    };
    if (value == kNoTerm || pads(value, part)) {
      value = part;
    } else if (!pads(part, value)) {
      value = Apply(ScalarOp::kSelect, node.type.dtype, {inside(), part, value});
    }
  }
  return value;
}

TermId TermBuilder::MakeGather(NodeId id, Expr position, TermId guard) {
  const Node& node = subgraph_.graph()[id];
  const Shape& data = subgraph_.graph()[node.operands[0]].type.shape;
  const Coordinates at = CoordinatesOf(position, node.type.shape);
  const TermId index = Emit(node.operands[1], position, guard);
  Coordinates source;
  TermId found = guard;
  for (int followed : node.As<op::Gather>()->follows) {
    if (followed != op::Gather::kIndexed) {
      source.push_back(at[followed]);
      continue;
    }
    const Expr extent = data[source.size()];
    // An empty axis has no element to stand in for a bad index, and is no fault if nothing is
    // taken.
    if (extent.range().min < 1) {
      guard = Narrow(guard, -node.type.elements());
      found = Narrow(guard, -extent);
    }
    source.push_back(group_.terms[Index(id, index, guard)].position);
  }
  const TermId check = indices_.back();
  const TermId value = EmitMoved(node.operands[0], PositionOf(source, data), found);
  // The index is checked even if the value turns out not to depend on it.
  return Apply(ScalarOp::kCopy, node.type.dtype, {value, check});
}

TermId TermBuilder::MakeResult(NodeId id, Expr position) {
  const Node& node = subgraph_.graph()[id];
  const auto found = provided_.find(id);
  // All of a row's sorted values are at hand.
  Expr rank = 0;
  if (const auto* sort = node.As<op::Sort>()) {
    Coordinates at = Unflatten(position, node.type.shape);
    rank = std::exchange(at[sort->axis], 0);
    position = Flatten(at, node.type.shape);
  }
  if (found == provided_.end() || position != found->second.second) {
    refusal_ = Refusal{"rows", absl::StrCat("'", node.name,
                                            "' would be read outside the row that computes it, by "
                                            "threads that cannot wait for it")};
    return Add({});
  }
  return Add({.kind = Term::kResult,
              .dtype = node.type.dtype,
              .node = id,
              .position = rank,
              .stage = found->second.first,
              .field = node.Is<op::Reduce>() ? node.As<op::Reduce>()->field : 0});
}

TermId TermBuilder::Narrow(TermId guard, Expr below) {
  if (ProvablyLess(below, 0)) return guard;
  if (const auto found = guards_.find({guard, below}); found != guards_.end()) return found->second;
  const TermId narrowed = guard == kNoTerm
                              ? Add({.kind = Term::kNegative, .position = below})
                              : Apply(ScalarOp::kAnd, kBool, {guard, Narrow(kNoTerm, below)});
  return guards_[{guard, below}] = narrowed;
}

TermId TermBuilder::Add(Term term) {
  if (term.kind != Term::kIndex && !term.position.is_constant()) {
    for (const auto& [axis, symbol] : symbols_)
      term.axes.Set(axis, term.position.DependsOn(symbol));
    if (term.axes.Has(Axis::kInner)) term.length = length_;
    for (TermId index : indices_) {
      if (term.position.DependsOn(group_.terms[index].position)) term.operands.push_back(index);
    }
  }
  const auto inherit = [&](TermId id) {
    const Term& from = group_.terms[id];
    term.axes.Add(from.axes);
    term.length = Longer(term.length, from.length);
    term.ready = std::max(term.ready, from.ready);
  };
  for (TermId operand : term.operands) inherit(operand);
  if (term.guard != kNoTerm) inherit(term.guard);
  if (term.kind == Term::kResult) {
    const Stage& stage = group_.stages[term.stage];
    term.length = Longer(term.length, stage.runs_on_demand() ? stage.length : stage.columns);
    term.axes.Add(stage.keeps);
    term.axes.Set(Axis::kInner, term.length != 1);
    term.ready = std::max(term.ready, stage.pass + (stage.runs_on_demand() ? 0 : 1));
  }
  group_.terms.push_back(std::move(term));
  return static_cast<TermId>(group_.terms.size()) - 1;
}

}  // namespace cinn_like
