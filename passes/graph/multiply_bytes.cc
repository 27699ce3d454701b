#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "hlir/expr_sizes.h"
#include "passes/graph/find_attention.h"
#include "passes/graph/passes.h"
#include "passes/graph/quantized.h"
#include "passes/graph/row_values.h"
#include "passes/graph/rules.h"
#include "passes/graph/weights.h"
#include "passes/graph/words.h"

namespace cinn_like {
namespace {

using enum ScalarOp;

constexpr int kBytes = op::Words::kBytes;
// A longer sum of products of two differences of bytes could overflow.
constexpr int64_t kLongestExactSum = 33025;
// Below these, to pack the operands costs more than it saves.
constexpr int64_t kFewestTerms = 16;
constexpr int64_t kFewestColumns = 8;

NodeId Integers(int64_t value, DType dtype, const Shape& shape, Rewriter& r) {
  return r.Splat(Scalar::FromInt(dtype, value), shape);
}

// Repeats the axes of one element.
NodeId Stretched(NodeId id, const Shape& shape, Rewriter& r) {
  if (id == kKeep) return kKeep;
  op::View view = op::View::Whole(r[id].type.shape);
  for (size_t i = 0; i < shape.size(); ++i) {
    if (view.axes[i].extent == 1) view.axes[i] = {shape[i]};
  }
  return r.Add(view, {id});
}

// The result of a map that has operands with axes of one element, as small as it can be.
NodeId Broadcasting(ScalarOp op, NodeId a, NodeId b, Rewriter& r) {
  if (a == kKeep || b == kKeep) return kKeep;
  Shape shape = r[a].type.shape;
  for (size_t i = 0; i < shape.size(); ++i)
    shape[i] = shape[i] == 1 ? r[b].type.shape[i] : shape[i];
  return r.Map(op, {Stretched(a, shape, r), Stretched(b, shape, r)});
}

// With one element on each axis along which a view only repeats.
NodeId Compact(NodeId id, Rewriter& r) {
  if (id == kKeep || !r[id].Is<op::View>()) return id;
  op::View view = *r[id].As<op::View>();
  for (op::View::Axis& axis : view.axes) axis.extent = axis.step == 0 ? 1 : axis.extent;
  return r.Add(view, r[id].operands);
}

// Applies a map to each element, beneath the views and the pads that move them.
NodeId BeneathMoves(NodeId id, absl::FunctionRef<NodeId(NodeId)> map, int depth, Rewriter& r) {
  const Node& node = r[id];
  if (depth == kMaxSteps || !(IsView(node) || node.Is<op::Concat>() || node.Is(kCopy)) ||
      (node.Is<op::Concat>() && node.operands.size() > 3))
    return map(id);
  std::vector<NodeId> operands = node.operands;
  for (NodeId& operand : operands) operand = BeneathMoves(operand, map, depth + 1, r);
  return r.Add(node.op, std::move(operands));
}

// One operand, with k as its last axis.
struct ByteOperand {
  NodeId steps;
  // These have an element for each stretch of k, or one where they only repeat. The zero is int32.
  NodeId zero;
  NodeId scale;
};

// With steps of this type, and the zero point moved to match.
std::optional<ByteOperand> InStretches(const Dequantized& found, Expr length, DType type,
                                       Rewriter& r) {
  const auto& [own, shape] = r[found.steps].type;
  const int last = static_cast<int>(shape.size()) - 1;
  const Shape ones(shape.size(), 1);
  ByteOperand operand{found.steps, Integers(0, kI32, ones, r), kKeep};
  if (found.zero != kKeep)
    operand.zero = r.Cast(Compact(OnePerStretch(found.zero, last, length, r), r), kI32);
  operand.scale = Compact(OnePerStretch(found.scale, last, length, r), r);
  if (operand.zero == kKeep || (found.scale != kKeep && operand.scale == kKeep))
    return std::nullopt;
  if (own != type) {
    const auto flipped = [&](NodeId x) {
      return r.Map(kXor, {r.Cast(x, type), Integers(0x80, type, r[x].type.shape, r)});
    };
    operand.steps = BeneathMoves(found.steps, flipped, 0, r);
    operand.zero =
        Broadcasting(kAdd, operand.zero, Integers(type == kU8 ? 128 : -128, kI32, ones, r), r);
  }
  operand.zero = Evaluated(operand.zero, r);
  return operand.steps == kKeep ? std::nullopt : std::optional(operand);
}

bool IsAllZero(NodeId id, const Rewriter& r) {
  const std::optional<Tensor> value = ValueOfWeight(id, r);
  return value && value->bytes().find_first_not_of('\0') == absl::string_view::npos;
}

NodeId SumsOfRuns(NodeId steps, Expr run, Rewriter& r) {
  const NodeId runs = r.Cast(InRuns(steps, run, r), kI32);
  return runs == kKeep
             ? kKeep
             : Evaluated(r.Add(op::Reduce{Combiner::kSum, {r[runs].type.rank() - 1}}, {runs}), r);
}

// Applies the scales that there are, and gives the dot's type.
NodeId Scaled(NodeId sums, NodeId left, NodeId right, DType type, Rewriter& r) {
  if (sums == kKeep || type == kI32) return sums;
  const NodeId scale = left == kKeep    ? right
                       : right == kKeep ? left
                                        : Evaluated(Broadcasting(kMul, left, right, r), r);
  if (r[sums].type.dtype != type) sums = r.Cast(sums, type);
  return scale == kKeep ? sums : Broadcasting(kMul, sums, scale, r);
}

// The sum of (a - za)(b - zb) is that of ab, less za times the sum of b - zb, less zb times that of
// a.
NodeId AsDotOfBytes(const Node& dot, const Dequantized& left, const Dequantized& columns,
                    DType type, Rewriter& r) {
  const Shape& shape = r[left.steps].type.shape;
  const Expr k = shape.back();
  const std::optional<ByteOperand> a = InStretches(left, k, type, r);
  const std::optional<ByteOperand> b = InStretches(columns, k, kI8, r);
  if (!a || !b || (dot.type.dtype != kI32 && k.value() > kLongestExactSum)) return kKeep;
  NodeId sums =
      DotOfWords(type == kU8 ? op::Dot::kBytes : op::Dot::kSignedBytes, a->steps, b->steps, r);
  if (sums == kKeep) return kKeep;
  if (!IsAllZero(a->zero, r)) {
    const NodeId all_zeros =
        Broadcasting(kMul, b->zero, Integers(k.value(), kI32, Shape(shape.size(), 1), r), r);
    const NodeId totals =
        Evaluated(Broadcasting(kSub, SumsOfRuns(b->steps, k, r), all_zeros, r), r);
    sums = Broadcasting(kSub, sums,
                        Evaluated(Broadcasting(kMul, a->zero, Transposed(totals, r), r), r), r);
  }
  if (!IsAllZero(b->zero, r))
    sums = Broadcasting(
        kSub, sums, Broadcasting(kMul, SumsOfRuns(a->steps, k, r), Transposed(b->zero, r), r), r);
  return Scaled(sums, a->scale, Transposed(b->scale, r), dot.type.dtype, r);
}

// The scales move out of the sum, and so float16 can hold the operands if words cannot.
NodeId AsDotOfFloat8(const Node& dot, const Dequantized& left, const Dequantized& columns,
                     const ByteProducts& target, Rewriter& r) {
  const Expr k = r[left.steps].type.shape.back();
  std::array<NodeId, 2> scales = {left.scale, columns.scale};
  for (NodeId& scale : scales) {
    if (scale == kKeep) continue;
    scale = Compact(OnePerStretch(scale, dot.type.rank() - 1, k, r), r);
    if (scale == kKeep) return kKeep;
  }
  NodeId sums = kKeep;
  for (size_t i = 0; i < kPackings.size(); ++i) {
    if (target.packings[i] && kPackings[i].left == r[left.steps].type.dtype &&
        kPackings[i].right == r[columns.steps].type.dtype)
      sums = DotOfWords(static_cast<op::Dot::Packing>(i), left.steps, columns.steps, r);
  }
  if (dot.type.dtype != kF32)
    return dot.IsUnroundedSum() ? kKeep : r.Narrowed(sums, dot.type.dtype);
  if (sums == kKeep) {
    sums = r.Add(
        op::Dot{.sum = op::Dot::kUnrounded},
        {r.Cast(left.steps, target.widened), r.Cast(Transposed(columns.steps, r), target.widened)});
  }
  return Scaled(sums, scales[0], Transposed(scales[1], r), kF32, r);
}

// For weights with a scale for each block of k. The products of a block are summed as integers, and
// the blocks as floats. All is [m, panels, panel, blocks], and the weights' bytes are the unsigned
// ones.
class BlockSum {
 public:
  BlockSum(const Node& dot, int64_t block, int panel, Rewriter& r)
      : dot_(dot), block_(block), panel_(panel), r_(r) {}

  NodeId Of(const Dequantized& left, const Dequantized& columns) {
    const std::optional<ByteOperand> a = InStretches(left, block_, kI8, r_);
    const std::optional<ByteOperand> b =
        InStretches(columns, block_, r_[columns.steps].type.dtype, r_);
    if (!a || !b || !IsAllZero(a->zero, r_)) return kKeep;
    const std::optional<Tensor> bytes = ValueOfWeight(b->steps, r_);
    if (!bytes) return kKeep;
    const auto [least, most] = RangeOfBytes(*bytes);
    const int bits = most - least < 16 ? 4 : 8;
    const NodeId words = r_.Add(op::Constant{WordsInPanels(*bytes, -least, bits, panel_)}, {});
    blocks_ = bytes->shape()[1] / block_;
    shape_ = {dot_.type.shape[0], CeilDiv(dot_.type.shape[1], panel_), panel_, blocks_};

    const NodeId minus_zero =
        Evaluated(Broadcasting(kSub, Integers(least, kI32, {1, 1}, r_), b->zero, r_), r_);
    NodeId sums =
        Broadcasting(kMul, OfRows(SumsOfRuns(a->steps, block_, r_)), OfColumns(minus_zero), r_);
    sums = Stretched(sums, shape_, r_);
    const NodeId rows = WordsOf(a->steps, r_);
    for (int64_t i = 0; i < block_ / kBytes; ++i) {
      op::View own = op::View::Whole({shape_[0], blocks_});
      own.axes[1].step = block_ / kBytes;
      own.starts[1] = i;
      const NodeId factors = Stretched(OfRows(r_.Add(own, {rows})), shape_, r_);
      sums = r_.Map(kDotBytes, {Weights(words, bits, i), factors, sums});
    }
    const NodeId terms = Scaled(sums, OfRows(a->scale), OfColumns(b->scale), kF32, r_);
    const NodeId padded = r_.Reshape(r_.Add(op::Reduce{Combiner::kSum, {3}}, {terms}),
                                     {shape_[0], shape_[1] * panel_});
    return r_.Add(op::View::Whole(dot_.type.shape), {padded});
  }

 private:
  // The bytes that meet word i of a block of the left operand.
  NodeId Weights(NodeId words, int bits, int64_t i) const {
    const op::View view{
        {{shape_[0]}, {shape_[1], 0, 1}, {panel_, 2, 1}, {blocks_, 1, block_ * bits / 32}},
        {0, i * bits / 8, 0}};
    NodeId word = r_.Add(view, {words});
    if (bits == 8) return word;
    if (i % 2 == 1)
      word =
          r_.Cast(r_.Map(kShiftRight, {r_.Cast(word, kU32), Integers(4, kU32, shape_, r_)}), kI32);
    return r_.Map(kAnd, {word, Integers(0x0f0f0f0f, kI32, shape_, r_)});
  }

  // These take [m or n, blocks], of which either may be 1.
  NodeId OfRows(NodeId id) const {
    if (id == kKeep) return kKeep;
    return r_.Reshape(id, {r_[id].type.shape[0], 1, 1, r_[id].type.shape[1]});
  }
  NodeId OfColumns(NodeId id) const {
    if (id == kKeep || r_[id].type.shape[0] == 1) return OfRows(id);
    const NodeId panels = r_.Transpose(ColumnsInPanels(Transposed(id, r_), panel_, r_), {0, 2, 1});
    return r_.Reshape(panels, {1, shape_[1], panel_, r_[id].type.shape[1]});
  }

  const Node& dot_;
  const int64_t block_;
  const int panel_;
  Rewriter& r_;
  int64_t blocks_ = 0;
  Shape shape_;
};

}  // namespace

Graph MultiplyBytes(const Graph& graph, Numerics numerics, const ByteProducts& target) {
  const int panel = target.panel;
  const std::vector<bool> attending = AttendingNodes(graph);
  const std::vector<bool> constant = FromConstants(graph);
  return ReplaceAndComposeViews(graph, [&](NodeId id, Rewriter& r) {
    const Node& dot = graph[id];
    if (!dot.Is<op::Dot>() || attending[id] || dot.As<op::Dot>()->packing != op::Dot::kUnpacked ||
        (dot.type.dtype != kI32 && numerics == Numerics::kStrict))
      return kKeep;
    const Expr k = graph[dot.operands[0]].type.shape.back();
    if (!k.is_constant() || k.value() < kFewestTerms ||
        Typical(dot.type.shape.back()) < kFewestColumns)
      return kKeep;
    const std::optional<Dequantized> left = AsDequantized(r.CopyOf(dot.operands[0]), r);
    const auto columns =
        left ? AsDequantized(Transposed(r.CopyOf(dot.operands[1]), r), r) : std::nullopt;
    if (!columns) return kKeep;
    const DType type = r[left->steps].type.dtype;
    if (IsFloat(type) != IsFloat(r[columns->steps].type.dtype)) return kKeep;
    if (IsFloat(type)) return AsDotOfFloat8(dot, *left, *columns, target, r);
    NodeId product =
        AsDotOfBytes(dot, *left, *columns, target.packings[op::Dot::kSignedBytes] ? type : kU8, r);
    const bool may_have_blocks =
        panel > 0 && dot.type.dtype == kF32 && dot.type.rank() == 2 && constant[dot.operands[1]];
    for (int64_t block = 256; block >= 16 && product == kKeep && may_have_blocks; block /= 2) {
      if (k.value() % block == 0) product = BlockSum(dot, block, panel, r).Of(*left, *columns);
    }
    return product;
  });
}

}  // namespace cinn_like
