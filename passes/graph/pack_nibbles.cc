#include <algorithm>
#include <optional>
#include <vector>

#include "passes/graph/epilogues.h"
#include "passes/graph/find_attention.h"
#include "passes/graph/passes.h"
#include "passes/graph/quantized.h"
#include "passes/graph/row_values.h"
#include "passes/graph/strides.h"
#include "passes/graph/weights.h"

namespace cinn_like {
namespace {

constexpr int kNibbles = 8;
// A smaller matrix stays in cache as it is.
constexpr int64_t kFewestWeights = 4096;

// [panels, x, ..., panel] as [k, n]. Its middle axes have k elements between them.
NodeId FromPanels(NodeId id, const Shape& matrix, Rewriter& r) {
  if (id == kKeep) return kKeep;
  const Shape& shape = r[id].type.shape;
  const NodeId panels = r.Reshape(id, {shape.front(), matrix[0], shape.back()});
  const NodeId padded =
      r.Reshape(r.Transpose(panels, {1, 0, 2}), {matrix[0], shape.front() * shape.back()});
  return r.Add(op::View::Whole(matrix), {padded});
}

// [panels, x, panel], with each row that many times.
NodeId WithRowsRepeated(NodeId id, Expr times, Rewriter& r) {
  if (id == kKeep) return kKeep;
  op::View view = op::View::Whole(r[id].type.shape);
  view.axes.insert(view.axes.begin() + 2, {times});
  return r.Add(view, {id});
}

// The same [k, n] bytes, unpacked from words, if they fit.
NodeId FromNibbles(NodeId id, int panel, Rewriter& r) {
  using enum ScalarOp;
  const auto [dtype, matrix] = r[id].type;
  const std::optional<Tensor> bytes = ValueOfWeight(Transposed(id, r), r);
  if (!bytes || bytes->size() < kFewestWeights || bytes->shape()[1] % kNibbles != 0) return kKeep;
  const auto [least, most] = RangeOfBytes(*bytes);
  const int lowest = dtype == kI8 ? -8 : 0;
  if (least < lowest || most > lowest + 15) return kKeep;
  const NodeId words = WithRowsRepeated(
      r.Add(op::Constant{WordsInPanels(*bytes, -lowest, 4, panel)}, {}), kNibbles, r);
  const Shape shape = r[words].type.shape;
  const auto number = [&](int value, const Shape& of) {
    return r.Splat(Scalar::FromInt(kI32, value), of);
  };
  // Element i lies 8 * (i % 4) + 4 * (i / 4) bits up.
  const NodeId place = r.Cast(r.Add(op::Iota{kNibbles, 0}, {}), kI32);
  const NodeId shifts = r.Map(
      kOr, {r.Map(kAnd, {r.Map(kMul, {place, number(8, {kNibbles})}), number(24, {kNibbles})}),
            r.Map(kAnd, {place, number(4, {kNibbles})})});
  const NodeId shifted = r.Map(kShiftRight, {words, Spread(Evaluated(shifts, r), shape, 2, r)});
  NodeId steps = r.Map(kAnd, {shifted, number(15, shape)});
  if (lowest != 0) steps = r.Map(kAdd, {steps, number(lowest, shape)});
  return FromPanels(r.Cast(steps, dtype), matrix, r);
}

// The same [k, n] scales or zero points, stored in panels, if they have a row for each block of k.
NodeId FromBlocks(NodeId id, int panel, Rewriter& r) {
  const Strides strides = StridesOf(id, r);
  if (strides.steps[0] == Expr(0) || strides.steps[1] == Expr(0)) return id;
  for (int64_t block = 1024; block >= kNibbles; block /= 2) {
    const NodeId rows = OnePerStretch(id, 0, block, r);
    if (rows != kKeep)
      return FromPanels(WithRowsRepeated(ColumnsInPanels(rows, panel, r), block, r),
                        strides.type.shape, r);
  }
  return kKeep;
}

}  // namespace

Graph PackNibbles(const Graph& graph, int panel) {
  const auto holds_bytes = [](const Node& node) {
    return node.Is<op::Constant>() && SizeOf(node.type.dtype) == 1 && node.type.rank() > 0;
  };
  if (std::ranges::none_of(graph.nodes(), holds_bytes)) return graph;
  const std::vector<bool> attending = AttendingNodes(graph);
  const std::vector<bool> constant = FromConstants(graph);
  return ReplaceNodes(graph, [&](NodeId id, Rewriter& r) {
    const Node& dot = graph[id];
    if (!dot.Is<op::Dot>() || attending[id] || !constant[dot.operands[1]] || dot.type.rank() != 2 ||
        !IsFloat(dot.type.dtype))
      return kKeep;
    bool is_packed = false;
    const NodeId right = ChangedBeneathMaps(r.CopyOf(dot.operands[1]), r, [&](NodeId part) {
      const DType type = r[part].type.dtype;
      const NodeId blocks = panel > 0 ? FromBlocks(part, panel, r) : kKeep;
      if (blocks != kKeep || (type != kI8 && type != kU8)) return blocks;
      const NodeId unpacked = FromNibbles(part, std::max(panel, 1), r);
      is_packed |= unpacked != kKeep;
      return unpacked == kKeep ? part : unpacked;
    });
    return is_packed ? r.Add(dot.op, {r.CopyOf(dot.operands[0]), right}) : kKeep;
  });
}

}  // namespace cinn_like
