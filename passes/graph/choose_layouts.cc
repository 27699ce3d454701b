#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <optional>
#include <utility>
#include <vector>

#include "passes/graph/find_attention.h"
#include "passes/graph/passes.h"
#include "passes/graph/row_values.h"
#include "passes/graph/rules.h"
#include "passes/graph/strides.h"
#include "passes/graph/weights.h"

namespace cinn_like {
namespace {

using op::View;

// [batch, a position, a place in the window, channels]
constexpr int kLeastWindowRank = 4;
// So many uses of each weight repay a copy of them all.
constexpr int64_t kLeastTapUses = 16;

int PlaceOf(const Axes& order, int axis) {
  return static_cast<int>(std::ranges::find(order, axis) - order.begin());
}

Axes Inverse(const Axes& order) {
  Axes inverse(order.size());
  for (int i = 0; i < order.size(); ++i) inverse[order[i]] = i;
  return inverse;
}

bool SlidesWindow(const Node& node) {
  const auto* view = node.As<View>();
  return view != nullptr &&
         std::ranges::any_of(InOrder(view->axes.size()), [&](int i) { return view->Slides(i); });
}

// Sorts axes from the longest steps in memory to the shortest, after those of one element.
void SortByStep(const Strides& strides, Axes::iterator begin, Axes::iterator end) {
  const auto key = [&](int axis) {
    return std::pair(strides.type.shape[axis] == 1,
                     std::abs(strides.steps[axis].value_or(0).hint()));
  };
  std::stable_sort(begin, end, [&](int a, int b) { return key(a) > key(b); });
}

// The axes of `id` as they lie in memory, if it repeats nothing and its last is not the innermost.
std::optional<Axes> TransposedOrder(NodeId id, const Rewriter& r) {
  if (!IsView(r[id]) || SlidesWindow(r[id])) return std::nullopt;
  const Strides strides = StridesOf(id, r);
  int last = -1;
  bool is_strided = true;
  for (int axis = 0; axis < strides.type.rank(); ++axis) {
    if (strides.type.shape[axis] == 1) continue;
    if (strides.steps[axis] == Expr(0)) return std::nullopt;
    is_strided &= strides.steps[axis].has_value();
    last = axis;
  }
  Axes order = InOrder(strides.type.rank());
  if (is_strided) {
    SortByStep(strides, order.begin(), order.end());
  } else {
    // An image that was enlarged has a step only for its channels.
    std::ranges::stable_partition(order, [&](int axis) {
      return strides.steps[axis] != Expr(1) || strides.type.shape[axis] == 1;
    });
  }
  return last >= 0 && order.back() != last && (is_strided || strides.steps[order.back()] == Expr(1))
             ? std::optional(order)
             : std::nullopt;
}

// The same node, computed with its operands' axes in `order`.
NodeId WithAxesIn(const Node& node, Axes order, Rewriter& r) {
  std::vector<NodeId> operands = r.OperandsOf(node);
  for (NodeId& operand : operands) operand = r.Transpose(operand, order);
  Op op = node.op;
  if (auto* concat = std::get_if<op::Concat>(&op)) concat->axis = PlaceOf(order, concat->axis);
  if (auto* gather = std::get_if<op::Gather>(&op)) {
    const int indexed = PlaceOf(order, gather->indexed());
    gather->follows = InOrder(static_cast<int>(order.size()));
    gather->follows[indexed] = op::Gather::kIndexed;
  }
  if (auto* reduce = std::get_if<op::Reduce>(&op)) {
    const Axes reduced = reduce->axes;
    for (int& axis : reduce->axes) axis = PlaceOf(order, axis);
    // A position among the reduced axes depends on their order.
    const bool counts =
        reduce->combiner == Combiner::kArgMax || reduce->combiner == Combiner::kArgMin;
    if (counts && !std::ranges::is_sorted(reduce->axes)) return kKeep;
    std::ranges::sort(reduce->axes);
    std::erase_if(order, [&](int axis) { return std::ranges::binary_search(reduced, axis); });
    for (int& axis : order)
      axis -= static_cast<int>(std::ranges::lower_bound(reduced, axis) - reduced.begin());
  }
  return r.Transpose(r.Add(std::move(op), std::move(operands)), Inverse(order));
}

// Whether it picks slices along one axis and leaves the others as they are, as Resize does.
bool Resamples(const Graph& graph, const Node& node) {
  const auto* gather = node.As<op::Gather>();
  if (gather == nullptr || node.type.rank() != gather->follows.size() ||
      !graph[node.operands[1]].Is<View>())
    return false;
  Axes same = InOrder(node.type.rank());
  same[gather->indexed()] = op::Gather::kIndexed;
  return gather->follows == same;
}

// `x` with zeros at the end of an axis, which is then `extent` long.
NodeId ZeroPadded(NodeId x, int axis, Expr extent, Rewriter& r) {
  if (x == kKeep || r[x].type.shape[axis] == extent) return x;
  Shape shape = r[x].type.shape;
  shape[axis] = extent - shape[axis];
  return r.Add(op::Concat{axis}, {x, r.Splat(Scalar::FromInt(r[x].type.dtype, 0), shape)});
}

// A dot whose left operand is a reshape of a view, the last axes of which are summed.
class WindowedDot {
 public:
  WindowedDot(const Node& dot, NodeId windows, WindowReader reader, Rewriter& r)
      : dot_(dot),
        windows_(windows),
        view_(*r[windows].As<View>()),
        right_(r.CopyOf(dot.operands[1])),
        reader_(reader),
        r_(r) {}

  NodeId Arranged() {
    const Shape& shape = r_[windows_].type.shape;
    first_summed_ = static_cast<int>(shape.size());
    for (Expr depth = 1; depth != r_[right_].type.shape.end()[-2];
         depth = depth * shape[--first_summed_]) {
      if (first_summed_ == 0) return kKeep;
    }
    const View::Axis channels = view_.axes.back();
    if (first_summed_ == shape.size() || channels.step != 1) return kKeep;

    // The pads, from the outside in, and then the image.
    std::vector<NodeId> layers = {r_[windows_].operands[0]};
    while (const std::optional<NodeId> inner = Unpadded(layers.back())) layers.push_back(*inner);
    if (StridesOf(layers.back(), r_).steps[channels.source] == Expr(1)) return kKeep;
    const NodeId reordered = layers.size() == 1 ? SummedInMemoryOrder() : kKeep;
    return reordered != kKeep ? reordered : ReadingCopy(layers);
  }

 private:
  std::optional<NodeId> Unpadded(NodeId id) const {
    const auto* concat = r_[id].As<op::Concat>();
    if (concat == nullptr || concat->axis == view_.axes.back().source) return std::nullopt;
    std::vector<NodeId> parts = r_[id].operands;
    std::erase_if(parts, [&](NodeId part) { return r_.SplatValue(part).has_value(); });
    return parts.size() == 1 ? std::optional(parts[0]) : std::nullopt;
  }

  // The weights as [summed axes..., columns], if they can be rearranged at compile time.
  NodeId Taps() const {
    if (dot_.type.rank() != 2 || !IsWeight(right_, r_)) return kKeep;
    const Shape& shape = r_[windows_].type.shape;
    Shape taps(shape.begin() + first_summed_, shape.end());
    taps.push_back(dot_.type.shape[1]);
    return r_.Reshape(right_, taps);
  }

  NodeId Multiply(NodeId windows, NodeId weights) const {
    if (windows == kKeep) return kKeep;
    const Expr depth = Product(absl::MakeConstSpan(r_[windows].type.shape).subspan(first_summed_));
    Shape left = dot_.type.shape;
    Shape right = left;
    left.back() = right.end()[-2] = depth;
    return r_.Add(dot_.op, {r_.Reshape(windows, left), r_.Reshape(weights, right)});
  }

  NodeId SummedInMemoryOrder() const {
    const Strides strides = StridesOf(windows_, r_);
    Axes order = InOrder(strides.type.rank());
    SortByStep(strides, order.begin() + first_summed_, order.end());
    if (!strides.HasVectorsAlong(order.back())) return kKeep;
    Axes taps(order.begin() + first_summed_, order.end());
    for (int& axis : taps) axis -= first_summed_;
    taps.push_back(static_cast<int>(taps.size()));
    return Multiply(r_.Transpose(windows_, order), r_.Transpose(Taps(), taps));
  }

  NodeId ReadingCopy(const std::vector<NodeId>& layers) const {
    const int source = view_.axes.back().source;
    Axes order = InOrder(static_cast<int>(view_.starts.size()));
    std::rotate(order.begin() + source, order.begin() + source + 1, order.end());
    View view = view_;
    for (size_t i = 0; i < order.size(); ++i) view.starts[i] = view_.starts[order[i]];
    for (View::Axis& axis : view.axes) {
      if (axis.step != 0) axis.source = PlaceOf(order, axis.source);
    }

    NodeId weights = right_;
    Expr channels = r_[layers.back()].type.shape[source];
    // Only tensor cores have products to spare.
    const bool on_tensor_cores =
        reader_.has_tensor_cores && (IsNarrowFloat(dot_.type.dtype) || dot_.As<op::Dot>()->tf32);
    if (const NodeId taps = Taps(); on_tensor_cores && taps != kKeep &&
                                    channels == view.axes.back().extent &&
                                    channels.value() < VectorLength(dot_.type.dtype)) {
      channels = view.axes.back().extent =
          static_cast<int64_t>(std::bit_ceil<uint64_t>(channels.value()));
      weights = ZeroPadded(taps, r_[taps].type.rank() - 2, channels, r_);
    }
    const int last = static_cast<int>(order.size()) - 1;
    // With the border in the copy, a whole row of a window is one run for a CPU's vectors.
    const bool copies_border = ProvablyLess(channels, reader_.shortest_run);
    NodeId image = ZeroPadded(r_.Transpose(layers.back(), order), last, channels, r_);
    if (!copies_border) image = r_.Map(ScalarOp::kCopy, {image});
    for (size_t i = layers.size() - 1; i-- > 0;) {
      std::vector<NodeId> parts = r_[layers[i]].operands;
      for (NodeId& part : parts) {
        Shape shape;
        for (int axis : order)
          shape.push_back(axis == source ? channels : r_[part].type.shape[axis]);
        const std::optional<Scalar> fill = r_.SplatValue(part);
        // An infinite border times the new weights would be NaN.
        if (fill && !std::isfinite(fill->ToDouble())) return kKeep;
        part = fill ? r_.Splat(*fill, shape) : image;
      }
      image = r_.Add(op::Concat{PlaceOf(order, r_[layers[i]].As<op::Concat>()->axis)},
                     std::move(parts));
    }
    if (copies_border) image = r_.Map(ScalarOp::kCopy, {image});
    return Multiply(r_.Add(std::move(view), {image}), weights);
  }

  const Node& dot_;
  const NodeId windows_;
  const View& view_;
  const NodeId right_;
  const WindowReader reader_;
  Rewriter& r_;
  int first_summed_ = 0;
};

NodeId BeneathCasts(NodeId id, const Rewriter& r) {
  while (r[id].Is(ScalarOp::kCast)) id = r[id].operands[0];
  return id;
}

// `taps` as a view of a copy that has its axes in their order, if it repeats much and strides along
// its last axis.
NodeId WithAdjacentChannels(NodeId taps, Rewriter& r) {
  if (r[taps].Is(ScalarOp::kCast))
    return r.Add(r[taps].op, {WithAdjacentChannels(r[taps].operands[0], r)});
  if (!r[taps].Is<View>()) return kKeep;
  const std::optional<Expr> step = StridesOf(taps, r).steps.back();
  if (!step || *step == 0 || *step == 1) return kKeep;
  View compact = *r[taps].As<View>();
  View repeated{.axes = compact.axes};
  std::erase_if(compact.axes, [](const View::Axis& axis) { return axis.step == 0; });
  for (View::Axis& axis : repeated.axes) {
    if (axis.step == 0) continue;
    axis = {axis.extent, static_cast<int>(repeated.starts.size()), 1};
    repeated.starts.emplace_back(0);
  }
  const NodeId once = r.Add(compact, r[taps].operands);
  if (once == kKeep ||
      r[once].type.elements().hint() > r[taps].type.elements().hint() / kLeastTapUses)
    return kKeep;
  return r.Add(repeated, {IsWeight(once, r) ? Evaluated(once, r) : r.Map(ScalarOp::kCopy, {once})});
}

}  // namespace

Graph ArrangeTaps(const Graph& graph) {
  if (std::ranges::none_of(graph.nodes(), SlidesWindow)) return graph;
  return ReplaceNodes(graph, [&](NodeId id, Rewriter& r) {
    if (!graph[id].Is(ScalarOp::kMul)) return kKeep;
    std::vector<NodeId> factors = r.OperandsOf(graph[id]);
    for (int i : {0, 1}) {
      const NodeId windows = BeneathCasts(factors[i], r);
      if (!SlidesWindow(r[windows])) continue;
      if (r[windows].As<View>()->Slides(r[windows].type.rank() - 1)) continue;
      factors[1 - i] = WithAdjacentChannels(factors[1 - i], r);
      return r.Add(graph[id].op, factors);
    }
    return kKeep;
  });
}

Graph SinkTransposes(const Graph& graph) {
  std::vector<bool> follows_dot;
  for (const Node& node : graph.nodes()) {
    follows_dot.push_back(
        node.Is<op::Dot>() || SlidesWindow(node) ||
        std::ranges::any_of(node.operands, [&](NodeId x) { return follows_dot[x]; }));
  }
  if (std::ranges::count(follows_dot, true) == 0) return graph;
  const std::vector<bool> attending = AttendingNodes(graph);
  return ReplaceAndComposeViews(graph, [&](NodeId id, Rewriter& r) {
    const Node& node = graph[id];
    if (attending[id]) return kKeep;
    if (!node.Is<op::Map>() && !node.Is<op::Concat>() && !node.Is<op::Reduce>() &&
        !Resamples(graph, node))
      return kKeep;
    for (NodeId operand : node.operands) {
      if (!follows_dot[operand]) continue;
      if (const auto order = TransposedOrder(r.CopyOf(operand), r)) {
        const NodeId sunk = WithAxesIn(node, *order, r);
        return sunk != kKeep && r[sunk].type == node.type ? sunk : kKeep;
      }
    }
    return kKeep;
  });
}

Graph ArrangeWindows(const Graph& graph, WindowReader reader) {
  const std::vector<bool> attending = AttendingNodes(graph);
  return ReplaceNodes(graph, [&](NodeId id, Rewriter& r) {
    const Node& node = graph[id];
    if (!node.Is<op::Dot>() || attending[id] || !graph[node.operands[0]].Is<op::Reshape>())
      return kKeep;
    const NodeId windows = r[r.CopyOf(node.operands[0])].operands[0];
    if (!r[windows].Is<View>() || r[windows].type.rank() < kLeastWindowRank) return kKeep;
    return WindowedDot(node, windows, reader, r).Arranged();
  });
}

}  // namespace cinn_like
