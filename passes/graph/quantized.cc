#include "passes/graph/quantized.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "passes/graph/row_values.h"
#include "passes/graph/strides.h"
#include "passes/graph/weights.h"

namespace cinn_like {
namespace {

using enum ScalarOp;

// Whether all its elements are values of that type.
bool HoldsOnly(DType type, NodeId id, const Rewriter& r) {
  for (int step = 0; step < kMaxSteps && r[id].type.dtype != type; ++step) {
    if (const auto* constant = r[id].As<op::Constant>()) {
      for (int64_t i = 0; i < constant->value.size(); ++i) {
        const double value = constant->value.Get(i).ToDouble();
        if (Scalar::FromDouble(type, value).ToDouble() != value) return false;
      }
      return true;
    }
    if (!IsView(r[id]) &&
        !(r[id].Is(kCast) && SizeOf(r[id].type.dtype) > 1 && !IsUnsigned(r[id].type.dtype)))
      return false;
    id = r[id].operands[0];
  }
  return r[id].type.dtype == type;
}

// The value that all its elements have, in another shape.
NodeId Everywhere(NodeId id, const Shape& shape, Rewriter& r) {
  const Expr elements = r[id].type.elements();
  const NodeId one = r.Reshape(OnePerStretch(r.Reshape(id, {elements}), 0, elements, r), {});
  op::View spread;
  for (Expr extent : shape) spread.axes.push_back({extent});
  return r.Add(spread, {one});
}

std::optional<Dequantized> Find(NodeId id, int depth, Rewriter& r);

// Zeros around it are steps that equal the zero point.
std::optional<Dequantized> FindPadded(const Node& concat, int depth, Rewriter& r) {
  std::vector<NodeId> parts = concat.operands;
  const auto is_zeros = [&](NodeId part) {
    return r.SplatValue(part) && r.SplatValue(part)->ToDouble() == 0;
  };
  if (std::ranges::count_if(parts, is_zeros) + 1 != std::ssize(parts)) return std::nullopt;
  const std::optional<Dequantized> inner =
      Find(*std::ranges::find_if_not(parts, is_zeros), depth + 1, r);
  if (!inner) return std::nullopt;
  const DType type = r[inner->steps].type.dtype;
  const NodeId zero =
      inner->zero == kKeep ? r.Splat(Scalar::FromInt(type, 0), {}) : Everywhere(inner->zero, {}, r);
  if (zero == kKeep) return std::nullopt;
  const NodeId fill = r[zero].type.dtype == type ? zero : Evaluated(r.Cast(zero, type), r);
  for (NodeId& part : parts)
    part = is_zeros(part) ? Everywhere(fill, r[part].type.shape, r) : inner->steps;
  Dequantized padded{r.Add(concat.op, std::move(parts))};
  for (NodeId Dequantized::* part : {&Dequantized::zero, &Dequantized::scale}) {
    if (*inner.*part == kKeep) continue;
    padded.*part = Everywhere(*inner.*part, concat.type.shape, r);
    if (padded.*part == kKeep) return std::nullopt;
  }
  return padded.steps == kKeep ? std::nullopt : std::optional(padded);
}

std::optional<Dequantized> Find(NodeId id, int depth, Rewriter& r) {
  const Node& node = r[id];
  if (IsByte(node.type.dtype)) return Dequantized{id};
  // 16 bits hold every float8, though not its product with a scale.
  if (node.Is(kCast) && IsNarrowFloat(node.type.dtype) && IsFloat8(r[node.operands[0]].type.dtype))
    return Dequantized{node.operands[0]};
  const bool moves_halves = IsView(node) && IsNarrowFloat(node.type.dtype);
  if (depth == 2 * kMaxSteps ||
      (!moves_halves && node.type.dtype != kF32 && node.type.dtype != kI32))
    return std::nullopt;
  if (node.Is<op::Concat>()) return FindPadded(node, depth, r);
  if (node.Is(kMul)) {
    for (int side = 0; side < 2 && node.type.dtype == kF32; ++side) {
      // A scale is a view that repeats, which also keeps the search from branching.
      if (!IsView(r[node.operands[1 - side]]) && side == 1) continue;
      std::optional<Dequantized> inner = Find(node.operands[side], depth + kMaxSteps / 2, r);
      if (!inner || inner->scale != kKeep) continue;
      inner->scale = node.operands[1 - side];
      return inner;
    }
    return std::nullopt;
  }
  if (!IsView(node) && !node.Is(kCopy) && !node.Is(kCast) && !node.Is(kSub)) return std::nullopt;
  std::optional<Dequantized> inner = Find(node.operands[0], depth + 1, r);
  if (!inner || ((node.Is(kCast) || node.Is(kSub)) && inner->scale != kKeep)) return std::nullopt;
  if (node.type.dtype == kI32 && IsFloat(r[inner->steps].type.dtype)) return std::nullopt;
  if (node.Is(kSub)) {
    if (inner->zero != kKeep || IsFloat(r[inner->steps].type.dtype) ||
        !HoldsOnly(r[inner->steps].type.dtype, node.operands[1], r))
      return std::nullopt;
    inner->zero = node.operands[1];
  } else if (node.Is(kCopy)) {
    inner->steps = r.Map(kCopy, {inner->steps});
  } else if (IsView(node)) {
    for (NodeId* part : {&inner->steps, &inner->zero, &inner->scale}) {
      if (*part == kKeep) continue;
      *part = r.Add(node.op, {*part});
      if (*part == kKeep) return std::nullopt;
    }
  }
  return inner;
}

// The node without an axis along which it only repeats.
NodeId WithoutAxis(NodeId id, int axis, int depth, Rewriter& r) {
  if (id == kKeep) return kKeep;
  const Strides strides = StridesOf(id, r);
  if (strides.steps[axis] == Expr(0) &&
      std::ranges::all_of(strides.steps, &std::optional<Expr>::has_value)) {
    op::View view{.starts = {strides.offset}};
    for (int i = 0; i < strides.type.rank(); ++i) {
      if (!strides.steps[i]->is_constant()) return kKeep;
      const int64_t step = strides.steps[i]->value();
      if (i != axis)
        view.axes.push_back(step == 0 ? op::View::Axis{strides.type.shape[i]}
                                      : op::View::Axis{strides.type.shape[i], 0, step});
    }
    return r.Add(view, {r.Reshape(strides.source, {r[strides.source].type.elements()})});
  }
  const Node& source = r[strides.source];
  if (!source.Is<op::Map>() || depth == 2) return kKeep;
  std::vector<NodeId> moves;
  for (NodeId move = id; move != strides.source; move = r[move].operands[0]) moves.push_back(move);
  std::vector<NodeId> operands = source.operands;
  for (NodeId& operand : operands) {
    for (size_t i = moves.size(); i-- > 0;) operand = r.Add(r[moves[i]].op, {operand});
    operand = WithoutAxis(operand, axis, depth + 1, r);
  }
  return r.Add(source.op, std::move(operands));
}

}  // namespace

std::optional<Dequantized> AsDequantized(NodeId id, Rewriter& r) {
  return IsByte(r[id].type.dtype) ? std::nullopt : Find(id, 0, r);
}

NodeId OnePerStretch(NodeId id, int axis, Expr length, Rewriter& r) {
  if (id == kKeep) return kKeep;
  Shape shape = r[id].type.shape;
  if (shape[axis] != length && !ProvablyDivisible(shape[axis], length)) return kKeep;
  shape[axis] = shape[axis] == length ? 1 : shape[axis] / length;
  shape.insert(shape.begin() + axis + 1, length);
  return WithoutAxis(r.Reshape(id, shape), axis + 1, 0, r);
}

std::pair<int, int> RangeOfBytes(const Tensor& bytes) {
  const int sign = bytes.dtype() == kI8 ? 0x80 : 0;
  uint8_t least = 0xff, most = 0;
  for (const char byte : bytes.bytes()) {
    least = std::min<uint8_t>(least, byte ^ sign);
    most = std::max<uint8_t>(most, byte ^ sign);
  }
  return {least - sign, most - sign};
}

Tensor WordsInPanels(const Tensor& bytes, int offset, int bits, int panel) {
  const int64_t n = bytes.shape()[0];
  const int64_t k = bytes.shape()[1];
  const int64_t count = k * bits / 32;
  Tensor words(kI32, {(n + panel - 1) / panel, count, panel});
  for (int64_t row = 0; row < n; ++row) {
    const char* from = bytes.data() + row * k;
    char* to = words.data() + (row / panel * count * panel + row % panel) * op::Words::kBytes;
    for (int64_t word = 0; word < count;
         ++word, from += 32 / bits, to += int64_t{panel} * op::Words::kBytes) {
      for (int i = 0; i < op::Words::kBytes; ++i)
        to[i] =
            static_cast<char>((from[i] + offset) + (bits == 4 ? 16 * (from[i + 4] + offset) : 0));
    }
  }
  return words;
}

NodeId ColumnsInPanels(NodeId id, int panel, Rewriter& r) {
  if (id == kKeep) return kKeep;
  const auto [dtype, shape] = r[id].type;
  const Expr panels = CeilDiv(shape[1], panel);
  if (panels * panel != shape[1])
    id = r.Add(op::Concat{1},
               {id, r.Splat(Scalar::FromInt(dtype, 0), {shape[0], panels * panel - shape[1]})});
  return Evaluated(r.Transpose(r.Reshape(id, {shape[0], panels, panel}), {1, 0, 2}), r);
}

}  // namespace cinn_like
