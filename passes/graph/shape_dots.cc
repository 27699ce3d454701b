#include <vector>

#include "passes/graph/find_attention.h"
#include "passes/graph/passes.h"
#include "passes/graph/quantized.h"
#include "passes/graph/rules.h"
#include "passes/graph/strides.h"

namespace cinn_like {
namespace {

// Whether `id` views all of a computed tensor, with last two axes that do not step evenly through
// it.
bool NeedsCopy(const Rewriter& r, NodeId id) {
  const Strides strides = StridesOf(id, r);
  const Node& source = r[strides.source];
  return !source.operands.empty() && source.type.elements() == r[id].type.elements() &&
         !strides.is_matrix();
}

void FoldBatchIntoRows(NodeId& left, NodeId& right, Rewriter& r) {
  if (!r[right].Is<op::View>()) return;
  op::View view = *r[right].As<op::View>();
  Shape shape = r[left].type.shape;
  while (shape.size() > 2 && view.axes.end()[-3].step == 0) {
    shape.end()[-2] = shape.end()[-2] * shape.end()[-3];
    shape.erase(shape.end() - 3);
    view.axes.erase(view.axes.end() - 3);
  }
  if (shape.size() == r[left].type.rank()) return;
  const NodeId rows = r.Add(op::Reshape{shape}, {left});
  const NodeId once = r.Add(view, r[right].operands);
  if (rows == kKeep || once == kKeep) return;
  left = rows;
  right = once;
}

bool ReusesNothing(const Graph& graph, const Node& dot) {
  const Shape& left = graph[dot.operands[0]].type.shape;
  return dot.As<op::Dot>()->packing == op::Dot::kUnpacked &&
         (left.end()[-2] == 1 || left.back() == 1 || dot.type.shape.back() == 1);
}

NodeId SumOfProducts(NodeId left, NodeId right, DType result, Rewriter& r) {
  const DType dtype = r[left].type.dtype;
  const int rank = r[left].type.rank();
  // Both become [batch..., m, n, k].
  op::View rows = op::View::Whole(r[left].type.shape);
  op::View columns = rows;
  const Expr n = r[right].type.shape.back();
  rows.axes.insert(rows.axes.end() - 1, {n});
  columns.axes.end()[-2] = {rows.axes[rank - 2].extent};
  columns.axes.back().source = rank - 2;
  columns.axes.insert(columns.axes.end() - 1, {n, rank - 1, 1});
  const auto factor = [&](const op::View& view, NodeId x) {
    x = r.Add(view, {x});
    return IsNarrowFloat(dtype) ? r.Cast(x, kF32) : x;
  };
  const NodeId sum = r.Add(op::Reduce{Combiner::kSum, {rank}},
                           {r.Map(ScalarOp::kMul, {factor(rows, left), factor(columns, right)})});
  return IsNarrowFloat(result) ? r.Narrowed(sum, result) : sum;
}

}  // namespace

Graph FoldBatchesIntoRows(const Graph& graph) {
  const std::vector<bool> attending = AttendingNodes(graph);
  return ReplaceAndComposeViews(graph, [&](NodeId id, Rewriter& r) {
    const Node& node = graph[id];
    if (!node.Is<op::Dot>() || attending[id]) return kKeep;
    NodeId left = r.CopyOf(node.operands[0]);
    NodeId right = r.CopyOf(node.operands[1]);
    FoldBatchIntoRows(left, right, r);
    return r.Reshape(r.Add(node.op, {left, right}), node.type.shape);
  });
}

Graph ShapeDots(const Graph& graph, bool has_tensor_cores) {
  const std::vector<bool> attending = AttendingNodes(graph);
  const auto is_tiled = [&](NodeId id) {
    if (!graph[id].Is<op::Dot>() || attending[id]) return false;
    // Instructions limit one row's product with 4-bit weights, and tensor cores save most of
    // them.
    const NodeId right = graph[id].operands[1];
    return !ReusesNothing(graph, graph[id]) ||
           (has_tensor_cores && IsNarrowFloat(graph[right].type.dtype) &&
            UnpacksNibbles(graph, right));
  };
  const auto feeds_tiles = [&](NodeId id) {
    return std::ranges::any_of(graph.consumers(id), is_tiled);
  };
  return ReplaceNodes(graph, [&](NodeId id, Rewriter& r) {
    const Node& node = graph[id];
    // One copy serves all the readers of a matrix, whichever way they turn it.
    if (node.Is<op::Reshape>() && feeds_tiles(id) && graph.consumers(id).size() > 1) {
      const NodeId matrix = r.Add(node.op, r.OperandsOf(node));
      return NeedsCopy(r, matrix) ? r.Map(ScalarOp::kCopy, {matrix}) : matrix;
    }
    if (!node.Is<op::Dot>() || attending[id]) return kKeep;
    const NodeId left = r.CopyOf(node.operands[0]);
    const NodeId right = r.CopyOf(node.operands[1]);
    if (!is_tiled(id)) return SumOfProducts(left, right, node.type.dtype, r);
    const auto strided = [&](NodeId x) {
      return NeedsCopy(r, x) ? r.Map(ScalarOp::kCopy, {x}) : x;
    };
    return r.Add(node.op, {strided(left), strided(right)});
  });
}

}  // namespace cinn_like
