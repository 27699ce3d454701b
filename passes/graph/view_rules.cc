#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "passes/graph/rules.h"

namespace cinn_like {
namespace {

using op::View;

bool Repeats(const View::Axis& axis) { return axis.source == View::kRepeat; }

// The view that reshapes `from` to `to`, if they differ only in axes of size 1.
std::optional<View> UnitAxesView(const Shape& from, const Shape& to) {
  View view{.starts = std::vector<Expr>(from.size())};
  int source = 0;
  const auto skip_units = [&] {
    while (source < from.size() && from[source] == 1) ++source;
  };
  for (Expr extent : to) {
    skip_units();
    if (extent != 1 && (source == from.size() || from[source] != extent)) return std::nullopt;
    view.axes.push_back(extent == 1 ? View::Axis{1} : View::Axis{extent, source++, 1});
  }
  skip_units();
  return source == from.size() ? std::optional(std::move(view)) : std::nullopt;
}

// Whether `node` has its operand's elements, in their order.
bool KeepsOrder(const Node& node, const Rewriter& r) {
  return node.Is<op::Reshape>() ||
         (node.Is<View>() &&
          UnitAxesView(r[node.operands[0]].type.shape, node.type.shape) == *node.As<View>());
}

// One view for outer(inner(x)).
std::optional<View> Compose(const View& outer, const View& inner) {
  View view{.starts = inner.starts};
  for (size_t i = 0; i < inner.axes.size(); ++i) {
    const View::Axis& axis = inner.axes[i];
    if (Repeats(axis)) continue;
    view.starts[axis.source] = view.starts[axis.source] + outer.starts[i] * axis.step;
  }
  for (const View::Axis& axis : outer.axes) {
    const View::Axis through = Repeats(axis) ? axis : inner.axes[axis.source];
    const Expr step = Expr(axis.step) * through.step;
    if (!step.valid()) return std::nullopt;
    view.axes.push_back({axis.extent, through.source, step.value()});
  }
  return view;
}

NodeId ViewOfOnePart(View view, const Node& concat, Rewriter& r) {
  const int along = concat.As<op::Concat>()->axis;
  Expr first = view.starts[along];
  Expr last = first;
  for (const auto& [extent, source, step] : view.axes) {
    Expr& end = step > 0 ? last : first;
    if (source == along) end = end + (extent - 1) * step;
  }
  Expr offset = 0;
  for (NodeId part : concat.operands) {
    if (!ProvablyAtMost(offset, first)) break;
    const Expr next = offset + r[part].type.shape[along];
    if (ProvablyLess(last, next)) {
      view.starts[along] = view.starts[along] - offset;
      return r.Add(std::move(view), {part});
    }
    offset = next;
  }
  return kKeep;
}

// The node `id`, which is a view, with only the axes in `kept`.
NodeId KeepAxes(NodeId id, const std::vector<int>& kept, Rewriter& r) {
  const View& whole = *r[id].As<View>();
  View view{.starts = whole.starts};
  for (int axis : kept) view.axes.push_back(whole.axes[axis]);
  return r.Add(std::move(view), r[id].operands);
}

}  // namespace

NodeId SimplifyReshape(const Node& node, Rewriter& r) {
  if (!node.Is<op::Reshape>()) return kKeep;
  const Node& x = r[node.operands[0]];
  if (auto view = UnitAxesView(x.type.shape, node.type.shape)) {
    return r.Add(*std::move(view), node.operands);
  }
  if (KeepsOrder(x, r)) return r.Add(node.op, x.operands);
  // One element repeated is the same in any shape.
  if (x.Is<View>() && std::ranges::all_of(x.As<View>()->axes, Repeats)) {
    View view{.starts = x.As<View>()->starts};
    for (Expr extent : node.type.shape) view.axes.push_back({extent});
    return r.Add(std::move(view), x.operands);
  }
  return kKeep;
}

NodeId SimplifyView(const Node& node, Rewriter& r) {
  if (!node.Is<View>()) return kKeep;
  const Node& x = r[node.operands[0]];
  View view = *node.As<View>();
  for (View::Axis& axis : view.axes) {
    if (axis.extent == 1) axis = {1};
  }
  if (view != *node.As<View>()) return r.Add(std::move(view), node.operands);
  if (KeepsOrder(node, r)) {
    if (node.type == x.type) return node.operands[0];
    if (x.Is<op::Reshape>()) return r.Add(op::Reshape{node.type.shape}, x.operands);
  }
  if (x.Is<View>()) {
    std::optional<View> composed = Compose(view, *x.As<View>());
    return composed ? r.Add(*std::move(composed), x.operands) : kKeep;
  }
  return x.Is<op::Concat>() ? ViewOfOnePart(std::move(view), x, r) : kKeep;
}

NodeId MapBeforeBroadcast(const Node& node, Rewriter& r) {
  const auto is_view = [&](NodeId operand) { return r[operand].Is<View>(); };
  if (!node.Is<op::Map>() || !std::ranges::all_of(node.operands, is_view)) return kKeep;
  std::vector<int> kept;
  View broadcast;
  for (int axis = 0; axis < node.type.rank(); ++axis) {
    broadcast.axes.push_back({node.type.shape[axis]});
    const auto repeats = [&](NodeId operand) { return Repeats(r[operand].As<View>()->axes[axis]); };
    if (std::ranges::all_of(node.operands, repeats)) continue;
    broadcast.axes.back() = {node.type.shape[axis], static_cast<int>(kept.size()), 1};
    kept.push_back(axis);
  }
  if (kept.size() == node.type.rank()) return kKeep;
  broadcast.starts.resize(kept.size());
  std::vector<NodeId> operands;
  for (NodeId operand : node.operands) operands.push_back(KeepAxes(operand, kept, r));
  return r.Add(std::move(broadcast), {r.Add(node.op, std::move(operands))});
}

NodeId SimplifyReduce(const Node& node, Rewriter& r) {
  const auto* reduce = node.As<op::Reduce>();
  if (reduce == nullptr) return kKeep;
  const Node& x = r[node.operands[0]];
  std::vector<int> kept;
  op::Reduce squeezed{reduce->combiner, {}, reduce->field};
  for (int axis = 0; axis < x.type.rank(); ++axis) {
    if (x.type.shape[axis] == 1) continue;
    if (std::ranges::count(reduce->axes, axis) > 0) {
      squeezed.axes.push_back(static_cast<int>(kept.size()));
    }
    kept.push_back(axis);
  }
  const op::Reshape restore{node.type.shape};
  if (squeezed.axes.empty() && reduce->field == 0) {
    const bool position =
        reduce->combiner == Combiner::kArgMax || reduce->combiner == Combiner::kArgMin;
    return position ? r.Splat(Scalar::FromInt(kI64, 0), node.type.shape)
                    : r.Add(restore, node.operands);
  }
  // Maps shed such axes too, so this keeps a reduction on the same nodes as the maps beside it.
  if (!x.Is<View>() || kept.size() == x.type.rank()) return kKeep;
  return r.Add(restore, {r.Add(std::move(squeezed), {KeepAxes(node.operands[0], kept, r)})});
}

Graph ReplaceAndComposeViews(const Graph& graph,
                             absl::FunctionRef<NodeId(NodeId, Rewriter&)> replace) {
  constexpr std::array<Rule, 4> kRules = {SimplifyReshape, SimplifyView, MapBeforeBroadcast,
                                          SimplifyReduce};
  return Rewriter(Numerics::kDefault, kRules).Copy(graph, replace);
}

NodeId SplitWideConcat(const Node& node, Rewriter& r) {
  if (!node.Is<op::Concat>()) return kKeep;
  const size_t count = node.operands.size();
  if (count <= kMaxConcatOperands) return count == 1 ? node.operands[0] : kKeep;
  std::vector<NodeId> branches;
  for (size_t i = 0; i < count; i += kMaxConcatOperands) {
    const auto parts = absl::MakeConstSpan(node.operands).subspan(i, kMaxConcatOperands);
    branches.push_back(r.Add(node.op, {parts.begin(), parts.end()}));
  }
  return r.Add(node.op, std::move(branches));
}

}  // namespace cinn_like
