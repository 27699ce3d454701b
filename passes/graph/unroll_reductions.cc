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

constexpr int64_t kLongestUnrolled = 8;
// How many times each element behind the operand must be used.
constexpr int64_t kLeastReuse = 16;

// A longer window would not fit in a group, with its guards and its weights.
constexpr int64_t kMostTaps = 121;
// A smaller result takes the time of a launch either way, and its loop compiles sooner.
constexpr int64_t kFewestWindows = 1 << 15;
// Of the maps between a window and its reduction.
constexpr int kDeepestTerm = 2;

// Whether it is a reduction of from 2 to `most` terms that maps could take one after another.
bool CanUnroll(const Graph& graph, const Node& node, int64_t most) {
  const auto* reduce = node.As<op::Reduce>();
  if (reduce == nullptr) return false;
  const Type& terms = graph[node.operands[0]].type;
  // A 16-bit sum is rounded once, which its additions might not be.
  const bool is_plain = (reduce->combiner == Combiner::kSum && !IsNarrowFloat(terms.dtype)) ||
                        reduce->combiner == Combiner::kMax || reduce->combiner == Combiner::kMin;
  Expr count = 1;
  for (int axis : reduce->axes) count = count * terms.shape[axis];
  return is_plain && count.is_constant() && count.value() > 1 && count.value() <= most;
}

// A slice of `id`, taken beneath so many levels of maps.
NodeId SlicedBeneath(int maps, const Graph& graph, NodeId id, const op::View& slice, Rewriter& r) {
  if (maps == 0 || !graph[id].Is<op::Map>()) return r.Add(slice, {r.CopyOf(id)});
  std::vector<NodeId> operands = graph[id].operands;
  for (NodeId& operand : operands) operand = SlicedBeneath(maps - 1, graph, operand, slice, r);
  return r.Add(graph[id].op, std::move(operands));
}

struct Unrolling {
  // How many levels of maps are written out for each term.
  int maps = 0;
  // A sum of products becomes fused multiply-adds.
  bool fuses = false;
};

NodeId Unrolled(const Graph& graph, const Node& node, Unrolling how, Rewriter& r) {
  const op::Reduce& reduce = *node.As<op::Reduce>();
  const Node& terms = graph[node.operands[0]];
  op::View slice = op::View::Whole(terms.type.shape);
  Shape folded;
  for (int axis : reduce.axes) {
    slice.axes.erase(slice.axes.begin() + axis - std::ssize(folded));
    folded.push_back(terms.type.shape[axis]);
  }
  const bool sums = reduce.combiner == Combiner::kSum;
  const bool of_products = sums && IsFloat(terms.type.dtype) && terms.Is(ScalarOp::kMul);
  // A sum starts from 0.0, which only a -0.0 would change, and no square is that.
  std::optional<NodeId> total;
  if (sums && !(of_products && terms.operands[0] == terms.operands[1]))
    total = r.Splat(Scalar::FromInt(node.type.dtype, 0), node.type.shape);
  for (int64_t i = 0; i < Product(folded).value(); ++i) {
    const Coordinates at = Unflatten(i, folded);
    for (size_t k = 0; k < at.size(); ++k) slice.starts[reduce.axes[k]] = at[k];
    if (total && of_products && how.fuses) {
      const auto factor = [&](NodeId x) {
        return SlicedBeneath(std::max(how.maps - 1, 0), graph, x, slice, r);
      };
      total = r.Map(ScalarOp::kFma, {factor(terms.operands[0]), factor(terms.operands[1]), *total});
    } else {
      const NodeId term = SlicedBeneath(how.maps, graph, node.operands[0], slice, r);
      total = total ? r.Map(StepOf(reduce.combiner), {*total, term}) : term;
    }
  }
  return total.value_or(kKeep);
}

// For each node, about how many elements in memory it is computed from.
std::vector<int64_t> SourceElements(const Graph& graph) {
  std::vector<int64_t> elements;
  for (const Node& node : graph.nodes()) {
    int64_t most = 0;
    for (NodeId x : node.operands) most = std::max(most, elements[x]);
    elements.push_back(IsView(node) || node.Is<op::Map>() ? most : node.type.elements().hint());
  }
  return elements;
}

// Whether `id` is a few maps of views, and one of those has windows along `axes` that read each
// element at least twice. Nothing if it is anything else.
std::optional<bool> HasOverlappingWindows(const Graph& graph, NodeId id, const Axes& axes,
                                          int depth = 0) {
  const Node& node = graph[id];
  if (const auto* view = node.As<op::View>()) {
    const Type& image = graph[node.operands[0]].type;
    // In an image of open size no neighbours are sure to lie in one line, and so none would share.
    const auto slides = [&](int axis) {
      return view->Slides(axis) && image.shape[view->axes[axis].source].is_constant();
    };
    return std::ranges::all_of(axes, slides) &&
           node.type.elements().hint() / 2 >= image.elements().hint();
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

}  // namespace

Graph UnrollWindows(const Graph& graph, bool may_fuse) {
  const auto unrolls = [&](const Node& node) {
    return CanUnroll(graph, node, kMostTaps) && node.type.elements().hint() >= kFewestWindows &&
           HasOverlappingWindows(graph, node.operands[0], node.As<op::Reduce>()->axes)
               .value_or(false);
  };
  if (std::ranges::none_of(graph.nodes(), unrolls)) return graph;
  const std::vector<bool> sensitive = SensitiveValues(graph);
  return ReplaceAndComposeViews(graph, [&](NodeId id, Rewriter& r) {
    if (!unrolls(graph[id])) return kKeep;
    return Unrolled(graph, graph[id], {kDeepestTerm, may_fuse && !sensitive[id]}, r);
  });
}

Graph UnrollShortReductions(const Graph& graph, bool may_fuse) {
  const std::vector<int64_t> sources = SourceElements(graph);
  const auto unrolls = [&](const Node& node) {
    if (!CanUnroll(graph, node, kLongestUnrolled)) return false;
    const Node& x = graph[node.operands[0]];
    return node.As<op::Reduce>()->axes.size() == 1 && x.Is<op::Map>() &&
           sources[node.operands[0]] < x.type.elements().hint() / kLeastReuse;
  };
  if (std::ranges::none_of(graph.nodes(), unrolls)) return graph;
  const std::vector<bool> sensitive = SensitiveValues(graph);
  return ReplaceNodes(graph, [&](NodeId id, Rewriter& r) {
    if (!unrolls(graph[id])) return kKeep;
    // Squares do not cancel, so only a sensitive value relies on how each is rounded.
    const std::vector<NodeId>& factors = graph[graph[id].operands[0]].operands;
    const bool fuses = may_fuse && !sensitive[id] && factors[0] == factors.back();
    return Unrolled(graph, graph[id], {.fuses = fuses}, r);
  });
}

}  // namespace cinn_like
