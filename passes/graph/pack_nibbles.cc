#include <algorithm>
#include <optional>
#include <vector>

#include "hlir/expr_sizes.h"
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
  // Element i is nibble 2 * (i % 4) + i / 4. A CPU loads that, and a GPU's compiler works it out.
  const NodeId i = r.Cast(r.Add(op::Iota{kNibbles, 0}, {}), kI32);
  const NodeId places =
      r.Map(kOr, {r.Map(kAdd, {i, i}), r.Map(kShiftRight, {i, number(2, {kNibbles})})});
  NodeId steps =
      r.Map(kNibble, {words, Spread(panel > 1 ? Evaluated(places, r) : places, shape, 2, r)});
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

// The bytes of which the node, beneath reshapes, is `op` with that number.
NodeId BytesBeneath(NodeId id, ScalarOp op, int number, Rewriter& r) {
  const Expr count = r[id].type.elements();
  const Strides strides = StridesOf(r.Reshape(id, {count}), r);
  const Node& map = r[strides.source];
  const bool is_whole = strides.steps[0] == Expr(1) && map.type.elements() == count;
  return is_whole && map.Is(op) && r.SplatValue(map.operands[1]) == Scalar::FromInt(kU8, number)
             ? map.operands[0]
             : kKeep;
}

// For a concat that interleaves the low and the high halves of an input's bytes, in either order.
NodeId InterleavedAsNibbles(const Node& concat, const std::vector<NodeId>& parts, Rewriter& r) {
  const Expr count = concat.type.elements();
  if (concat.type.dtype != kU8 || parts.size() != 2 || concat.type.shape.back() != 2 ||
      concat.As<op::Concat>()->axis != concat.type.rank() - 1 ||
      !ProvablyDivisible(count, kNibbles))
    return kKeep;
  for (int low : {0, 1}) {
    const NodeId bytes = BytesBeneath(parts[low], ScalarOp::kAnd, 15, r);
    if (bytes == kKeep || bytes != BytesBeneath(parts[1 - low], ScalarOp::kShiftRight, 4, r) ||
        !r[StridesOf(bytes, r).source].Is<op::Parameter>())
      continue;
    const Shape shape = {count / kNibbles, kNibbles};
    const NodeId words = Spread(r.Add(op::Words{}, {r.Reshape(bytes, {count / 2})}), shape, 0, r);
    const NodeId places = r.Map(ScalarOp::kXor, {r.Cast(r.Add(op::Iota{kNibbles, 0}, {}), kI32),
                                                 r.Splat(Scalar::FromInt(kI32, low), {kNibbles})});
    return r.Reshape(r.Cast(r.Map(ScalarOp::kNibble, {words, Spread(places, shape, 1, r)}), kU8),
                     concat.type.shape);
  }
  return kKeep;
}

}  // namespace

bool UnpacksNibbles(const Graph& graph, NodeId id) {
  for (int step = 0; step < 2 * kMaxSteps && (graph[id].Is<op::Map>() || IsView(graph[id]));
       ++step) {
    if (graph[id].Is(ScalarOp::kNibble)) return true;
    id = graph[id].operands[0];
  }
  return false;
}

Graph ReadNibblesFromWords(const Graph& graph) {
  return ReplaceNodes(graph, [&](NodeId id, Rewriter& r) {
    return graph[id].Is<op::Concat>() ? InterleavedAsNibbles(graph[id], r.OperandsOf(graph[id]), r)
                                      : kKeep;
  });
}

Graph PackNibbles(const Graph& graph, int panel) {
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
