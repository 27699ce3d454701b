#include <algorithm>
#include <vector>

#include "hlir/sensitive_values.h"
#include "passes/graph/passes.h"
#include "passes/graph/row_values.h"

namespace cinn_like {
namespace {

constexpr int64_t kLongestUnrolled = 8;
// How many times each element behind the operand must be used.
constexpr int64_t kLeastReuse = 16;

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

}  // namespace

Graph UnrollShortReductions(const Graph& graph, bool may_fuse) {
  const std::vector<int64_t> sources = SourceElements(graph);
  const auto unrolls = [&](const Node& node) {
    const auto* reduce = node.As<op::Reduce>();
    if (reduce == nullptr || reduce->axes.size() != 1) return false;
    const Node& x = graph[node.operands[0]];
    const Expr length = x.type.shape[reduce->axes[0]];
    // A 16-bit sum is rounded once, which its additions might not be.
    const bool is_plain = (reduce->combiner == Combiner::kSum && !IsNarrowFloat(x.type.dtype)) ||
                          reduce->combiner == Combiner::kMax || reduce->combiner == Combiner::kMin;
    return is_plain && x.Is<op::Map>() && length.is_constant() && length.value() > 1 &&
           length.value() <= kLongestUnrolled &&
           sources[node.operands[0]] < x.type.elements().hint() / kLeastReuse;
  };
  if (std::ranges::none_of(graph.nodes(), unrolls)) return graph;

  const std::vector<bool> sensitive = SensitiveValues(graph);
  return ReplaceNodes(graph, [&](NodeId id, Rewriter& r) {
    const Node& node = graph[id];
    if (!unrolls(node)) return kKeep;
    const op::Reduce& reduce = *node.As<op::Reduce>();
    const Shape& shape = graph[node.operands[0]].type.shape;
    const int axis = reduce.axes[0];
    op::View slice = op::View::Whole(shape);
    slice.axes.erase(slice.axes.begin() + axis);
    const Node& x = graph[node.operands[0]];
    const bool is_sum = reduce.combiner == Combiner::kSum;
    const bool of_squares =
        is_sum && IsFloat(x.type.dtype) && x.Is(ScalarOp::kMul) && x.operands[0] == x.operands[1];
    // A sum starts from 0.0, which only a -0.0 would change.
    std::optional<NodeId> total;
    if (is_sum && !of_squares)
      total = r.Splat(Scalar::FromInt(node.type.dtype, 0), node.type.shape);
    for (int64_t i = 0; i < shape[axis].value(); ++i) {
      slice.starts[axis] = i;
      // Squares do not cancel, so only a sensitive value relies on how each is rounded.
      if (total && of_squares && may_fuse && !sensitive[id]) {
        const NodeId root = r.Add(slice, {r.CopyOf(x.operands[0])});
        total = r.Map(ScalarOp::kFma, {root, root, *total});
        continue;
      }
      const NodeId term = r.Add(slice, r.OperandsOf(node));
      total = total ? r.Map(StepOf(reduce.combiner), {*total, term}) : term;
    }
    return total.value_or(kKeep);
  });
}

}  // namespace cinn_like
