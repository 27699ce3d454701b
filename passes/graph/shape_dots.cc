#include "passes/graph/shape_dots.h"

#include <algorithm>

#include "passes/graph/find_attention.h"
#include "passes/graph/row_values.h"

namespace cinn_like {
namespace {

// Whether `id` views all of a computed tensor, with last two axes that do not step evenly through
// it.
bool NeedsCopy(const Rewriter& r, NodeId id) {
  const Type& type = r[id].type;
  Shape index;
  for (Expr extent : type.shape)
    index.push_back(Expr::Index(absl::StrCat("axis", index.size()), extent));
  const Expr row = index.end()[-2];
  const Expr column = index.back();
  for (; Moves(r[id]); id = r[id].operands[0])
    index = OperandIndex(r[id], r[r[id].operands[0]].type.shape, index);
  if (r[id].operands.empty() || r[id].type.elements() != type.elements()) return false;
  Expr position = 0;
  for (size_t axis = 0; axis < index.size(); ++axis)
    position = position * r[id].type.shape[axis] + index[axis];
  return std::ranges::any_of(position.addends(), [&](const Addend& addend) {
    const Expr part = Expr::Of(addend.atom);
    return addend.atom->kind > Atom::kProduct && (part.DependsOn(row) || part.DependsOn(column));
  });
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

NodeId SumOfProducts(NodeId left, NodeId right, Rewriter& r) {
  const DType dtype = r[left].type.dtype;
  const int rank = r[left].type.rank();
  // Both become [batch..., m, n, k].
  op::View rows{.starts = Shape(rank)};
  for (int axis = 0; axis < rank; ++axis) rows.axes.push_back({r[left].type.shape[axis], axis, 1});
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
  return IsNarrowFloat(dtype) ? r.Cast(sum, dtype) : sum;
}

}  // namespace

Graph ShapeDots(const Graph& graph) {
  bool has_dots = false;
  absl::flat_hash_set<NodeId> attending;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto* dot = graph[id].As<op::Dot>();
    has_dots |= dot != nullptr;
    if (dot == nullptr || dot->left == op::Dot::kAsGiven) continue;
    attending.insert(id);
    if (const auto scores = DotBehindScores(graph, graph[id].operands[0]))
      attending.insert(*scores);
  }
  if (!has_dots) return graph;
  return ReplaceNodes(graph, [&](NodeId id, Rewriter& r) {
    const Node& node = graph[id];
    if (!node.Is<op::Dot>() || attending.contains(id)) return kKeep;
    NodeId left = r.CopyOf(node.operands[0]);
    NodeId right = r.CopyOf(node.operands[1]);
    FoldBatchIntoRows(left, right, r);
    const Shape& shape = r[left].type.shape;
    NodeId result = kKeep;
    if (shape.end()[-2] == 1 || shape.back() == 1 || node.type.shape.back() == 1) {
      result = SumOfProducts(left, right, r);
    } else {
      const auto strided = [&](NodeId x) {
        return NeedsCopy(r, x) ? r.Map(ScalarOp::kCopy, {x}) : x;
      };
      result = r.Add(node.op, {strided(left), strided(right)});
    }
    return result == kKeep || r[result].type == node.type
               ? result
               : r.Add(op::Reshape{node.type.shape}, {result});
  });
}

}  // namespace cinn_like
