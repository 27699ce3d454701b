#include "passes/graph/words.h"

#include <algorithm>
#include <vector>

#include "hlir/expr_sizes.h"
#include "passes/graph/find_attention.h"
#include "passes/graph/passes.h"
#include "passes/graph/rules.h"
#include "passes/graph/strides.h"
#include "passes/graph/weights.h"

namespace cinn_like {

NodeId WordsOf(NodeId id, Rewriter& r) {
  if (id == kKeep) return kKeep;
  const Node& node = r[id];
  const auto& [dtype, shape] = node.type;
  const int last = node.type.rank() - 1;
  const int parts = op::Words::kBytes / SizeOf(dtype);
  Shape words = shape;
  words[last] = CeilDiv(shape[last], parts);
  const Shape* under = node.operands.empty() ? nullptr : &r[node.operands[0]].type.shape;
  if (node.Is(ScalarOp::kCopy) && r[node.operands[0]].Is<op::Concat>())
    return r.Map(ScalarOp::kCopy, {WordsOf(node.operands[0], r)});
  // An input's bytes have their top bits turned four at a time.
  if (node.Is(ScalarOp::kXor) && r.SplatValue(node.operands[1]) &&
      r[node.operands[0]].Is(ScalarOp::kCast) && words[last] * parts == shape[last]) {
    const NodeId given = r[node.operands[0]].operands[0];
    const Scalar four = Scalar::FromBits(kI32, r.SplatValue(node.operands[1])->bits() * 0x01010101);
    if (r[given].Is<op::Parameter>() && r[given].type.dtype == kI8)
      return r.Map(ScalarOp::kXor, {WordsOf(given, r), r.Splat(four, words)});
  }
  if (node.Is<op::Reshape>() && !under->empty() && under->back() == shape[last])
    return r.Reshape(WordsOf(node.operands[0], r), words);
  if (const auto* concat = node.As<op::Concat>(); concat != nullptr && concat->axis != last) {
    std::vector<NodeId> parts = node.operands;
    for (NodeId& part : parts) part = WordsOf(part, r);
    return r.Add(node.op, std::move(parts));
  }
  if (const auto* given = node.As<op::View>()) {
    op::View view = *given;
    view.axes[last].extent = words[last];
    if (r[node.operands[0]].type.elements() == 1) {
      const NodeId one = r.Reshape(node.operands[0], {});
      const NodeId word = r.Add(op::Words{}, {r.Add(op::View{{{parts}}}, {one})});
      return r.Add(view, {Evaluated(r.Reshape(word, *under), r)});
    }
    const int source = static_cast<int>(under->size()) - 1;
    if (given->axes[last] == op::View::Axis{under->back(), source, 1} &&
        std::ranges::count(view.axes, source, &op::View::Axis::source) == 1)
      return r.Add(view, {WordsOf(node.operands[0], r)});
    if (Typical(node.type.elements()) > Typical(Product(*under)) &&
        std::ranges::none_of(view.axes, [](const op::View::Axis& axis) {
          return axis.step == 0 && axis.extent != 1;
        }))
      return kKeep;
  }
  Shape rest = shape;
  rest[last] = words[last] * parts - shape[last];
  return r.Add(
      op::Words{},
      {rest[last] == 0 ? id
                       : r.Add(op::Concat{last}, {id, r.Splat(Scalar::FromInt(dtype, 0), rest)})});
}

NodeId InRuns(NodeId id, Expr run, Rewriter& r) {
  if (id == kKeep) return kKeep;
  Shape shape = r[id].type.shape;
  shape.back() = shape.back() / run;
  shape.push_back(run);
  return r.Reshape(id, shape);
}

NodeId DotOfWords(op::Dot::Packing packing, NodeId rows, NodeId columns, Rewriter& r) {
  const int parts = op::Words::kBytes / SizeOf(r[rows].type.dtype);
  const Expr k = r[rows].type.shape.back();
  // The channels of a window's pixels are adjacent, and each pixel has words of its own.
  const NodeId windows = r[rows].Is<op::Reshape>() ? r[rows].operands[0] : rows;
  const bool has_runs = r[windows].Is<op::View>() && r[windows].type.rank() > 0 &&
                        ProvablyDivisible(k, r[windows].type.shape.back());
  const Expr run = has_runs ? r[windows].type.shape.back() : k;
  if (!run.is_constant() || run.value() < std::max(parts - 1, 2)) return kKeep;
  const auto as_matrix = [&](NodeId words, Shape matrix) {
    matrix.back() = k / run * CeilDiv(run, parts);
    return r.Reshape(words, matrix);
  };
  const NodeId left = as_matrix(WordsOf(has_runs ? windows : rows, r), r[rows].type.shape);
  if (left == kKeep) return kKeep;
  const NodeId right =
      as_matrix(WordsOf(run == k ? columns : InRuns(columns, run, r), r), r[columns].type.shape);
  return r.Add(op::Dot{.packing = packing}, {left, Transposed(Evaluated(right, r), r)});
}

Graph MultiplyPairs(const Graph& graph) {
  // With fewer rows, the time is that of reading the weights.
  constexpr int64_t kFewestRows = 32;
  constexpr int64_t kShortestSide = 32;
  if (std::ranges::none_of(graph.nodes(), [&](const Node& node) {
        return node.Is<op::Dot>() && graph[node.operands[0]].type.dtype == kBF16;
      }))
    return graph;
  const std::vector<bool> attending = AttendingNodes(graph);
  const std::vector<bool> constant = FromConstants(graph);
  return ReplaceAndComposeViews(graph, [&](NodeId id, Rewriter& r) {
    const Node& dot = graph[id];
    if (!dot.Is<op::Dot>() || attending[id] || graph[dot.operands[0]].type.dtype != kBF16)
      return kKeep;
    const NodeId rows = r.CopyOf(dot.operands[0]);
    const NodeId columns = Transposed(r.CopyOf(dot.operands[1]), r);
    const Expr m = dot.type.shape.end()[-2];
    const auto is_transposed = [&](NodeId x) {
      return StridesOf(x, r).steps.back().value_or(1) != 1;
    };
    const bool has_weights = constant[dot.operands[1]];
    // A token has a variant that streams weights which are inputs, but not as pairs.
    const bool suits = has_weights
                           ? IsWeight(columns, r)
                           : m.range().min > 1 && !is_transposed(columns) &&
                                 graph[BeneathViews(graph, dot.operands[1])].Is<op::Parameter>();
    if (!suits || is_transposed(rows) || Typical(m) < kFewestRows ||
        std::min(Typical(dot.type.shape.back()), Typical(r[rows].type.shape.back())) <
            kShortestSide)
      return kKeep;
    const NodeId sums = DotOfWords(op::Dot::kPairs, rows, columns, r);
    return sums == kKeep || dot.type.dtype == kF32 ? sums : r.Narrowed(sums, kBF16);
  });
}

}  // namespace cinn_like
