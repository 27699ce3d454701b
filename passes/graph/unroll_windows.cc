#include <algorithm>
#include <optional>
#include <vector>

#include "hlir/sensitive_values.h"
#include "passes/graph/passes.h"
#include "passes/graph/row_values.h"
#include "passes/graph/rules.h"
#include "passes/graph/strides.h"

namespace cinn_like {
namespace {

// A longer window would not fit in a group, with its guards and its weights.
constexpr int64_t kMostTaps = 49;
// A smaller result takes the time of a launch either way, and its loop compiles sooner.
constexpr int64_t kFewestResults = 1 << 15;
constexpr int kDeepestTerm = 2;

// Whether `id` is a few maps of views, and one of those has windows that overlap along `axes`.
// Nothing if it is anything else.
std::optional<bool> HasOverlappingWindows(const Graph& graph, NodeId id, const Axes& axes,
                                          int depth = 0) {
  const Node& node = graph[id];
  if (const auto* view = node.As<op::View>()) {
    // In an image of open size no neighbours are sure to lie in one line, and so none would share.
    const auto slides = [&](int axis) {
      return view->Slides(axis) &&
             graph[node.operands[0]].type.shape[view->axes[axis].source].is_constant();
    };
    return std::ranges::all_of(axes, slides) &&
           node.type.elements().hint() / 2 >= graph[node.operands[0]].type.elements().hint();
  }
  if (!node.Is<op::Map>() || depth == kDeepestTerm) return std::nullopt;
  bool overlaps = false;
  for (NodeId operand : node.operands) {
    const std::optional<bool> own = HasOverlappingWindows(graph, operand, axes, depth + 1);
    if (!own) return std::nullopt;
    overlaps |= *own;
  }
  return overlaps;
}

int64_t TapsOf(const Graph& graph, const Node& node) {
  const auto* reduce = node.As<op::Reduce>();
  if (reduce == nullptr || node.type.elements().hint() < kFewestResults) return 0;
  const Type& terms = graph[node.operands[0]].type;
  // A 16-bit sum is rounded once, which its additions might not be.
  const bool is_plain = (reduce->combiner == Combiner::kSum && !IsNarrowFloat(terms.dtype)) ||
                        reduce->combiner == Combiner::kMax || reduce->combiner == Combiner::kMin;
  Expr taps = 1;
  for (int axis : reduce->axes) taps = taps * terms.shape[axis];
  return is_plain && taps.is_constant() && taps.value() <= kMostTaps &&
                 HasOverlappingWindows(graph, node.operands[0], reduce->axes).value_or(false)
             ? taps.value()
             : 0;
}

NodeId SlicedBeneathMaps(const Graph& graph, NodeId id, const op::View& slice, Rewriter& r) {
  if (!graph[id].Is<op::Map>()) return r.Add(slice, {r.CopyOf(id)});
  std::vector<NodeId> operands = graph[id].operands;
  for (NodeId& operand : operands) operand = SlicedBeneathMaps(graph, operand, slice, r);
  return r.Add(graph[id].op, std::move(operands));
}

}  // namespace

Graph UnrollWindows(const Graph& graph, bool may_fuse) {
  if (std::ranges::none_of(graph.nodes(),
                           [&](const Node& node) { return TapsOf(graph, node) > 1; }))
    return graph;
  const std::vector<bool> sensitive = SensitiveValues(graph);
  return ReplaceAndComposeViews(graph, [&](NodeId id, Rewriter& r) {
    const Node& node = graph[id];
    const int64_t taps = TapsOf(graph, node);
    if (taps <= 1) return kKeep;
    const op::Reduce& reduce = *node.As<op::Reduce>();
    const Shape& shape = graph[node.operands[0]].type.shape;
    op::View slice = op::View::Whole(shape);
    Shape window;
    for (int axis : reduce.axes) {
      slice.axes.erase(slice.axes.begin() + axis - std::ssize(window));
      window.push_back(shape[axis]);
    }
    // A sum starts from 0.0, which only a -0.0 would change.
    std::optional<NodeId> total;
    if (reduce.combiner == Combiner::kSum)
      total = r.Splat(Scalar::FromInt(node.type.dtype, 0), node.type.shape);
    const Node& terms = graph[node.operands[0]];
    const bool fuses = total && may_fuse && !sensitive[id] && terms.Is(ScalarOp::kMul) &&
                       IsFloat(terms.type.dtype);
    for (int64_t tap = 0; tap < taps; ++tap) {
      const Coordinates at = Unflatten(tap, window);
      for (size_t i = 0; i < at.size(); ++i) slice.starts[reduce.axes[i]] = at[i];
      const auto sliced = [&](NodeId x) { return SlicedBeneathMaps(graph, x, slice, r); };
      if (fuses) {
        total =
            r.Map(ScalarOp::kFma, {sliced(terms.operands[0]), sliced(terms.operands[1]), *total});
      } else {
        const NodeId term = sliced(node.operands[0]);
        total = total ? r.Map(StepOf(reduce.combiner), {*total, term}) : term;
      }
    }
    return total.value_or(kKeep);
  });
}

}  // namespace cinn_like
