#include <cmath>
#include <optional>

#include "passes/graph/rules.h"

namespace cinn_like {
namespace {

using enum ScalarOp;

// How many moves IsRounded looks through, which keeps the pass linear.
constexpr int kMaxMoves = 8;

// Whether the value has no more precision than its type. By default, arithmetic on 16-bit floats
// keeps that of float32.
bool IsRounded(NodeId id, const Rewriter& r) {
  if (!IsNarrowFloat(r[id].type.dtype)) return true;
  for (int moves = 0; moves < kMaxMoves; ++moves, id = r[id].operands[0]) {
    const Node& node = r[id];
    if (node.Is<op::View>() || node.Is<op::Reshape>() || node.Is<op::Gather>()) continue;
    if (r.numerics() == Numerics::kStrict) return !node.IsUnroundedSum();
    return node.Is<op::Parameter>() || node.Is<op::Constant>() || node.IsRoundingCast();
  }
  return false;
}

// Whether `to` is a wider type of the same kind, which holds every value of `from`.
bool Widens(DType from, DType to) {
  if (from == kBool) return true;
  if (IsFloat(from) != IsFloat(to) || (IsSigned(from) && IsUnsigned(to))) return false;
  return SizeOf(to) > SizeOf(from);
}

// Compares bits, so 0.0 is not -0.0. For an integer both are 0.
bool IsSplat(NodeId id, double value, const Rewriter& r) {
  return r.SplatValue(id) == Scalar::FromDouble(r[id].type.dtype, value);
}

// 1/c, where multiplying by it gives the same bits as dividing by c.
std::optional<Scalar> ExactReciprocal(std::optional<Scalar> c) {
  int exponent = 0;
  if (!c || !IsFloat(c->type()) || std::abs(std::frexp(c->ToDouble(), &exponent)) != 0.5) {
    return std::nullopt;
  }
  const Scalar reciprocal = Scalar::FromDouble(c->type(), 1 / c->ToDouble());
  return reciprocal.ToDouble() * c->ToDouble() == 1 ? std::optional(reciprocal) : std::nullopt;
}

NodeId SimplifyUnary(ScalarOp op, NodeId x, Rewriter& r) {
  if (op == kCopy) return x;
  if ((op == kNeg || op == kNot) && r[x].Is(op)) return r[x].operands[0];
  return kKeep;
}

// The identities of ops that commute, with the special operand second.
NodeId SimplifyCommuting(ScalarOp op, NodeId x, NodeId c, Rewriter& r) {
  const DType dtype = r[x].type.dtype;
  const auto all_ones = [&] { return r.SplatValue(c) == Scalar::FromBits(dtype, ~0ULL); };
  if (op == kAdd && IsSplat(c, -0.0, r)) return x;
  if (op == kMul && IsSplat(c, 1, r)) return x;
  if (op == kMul && IsInteger(dtype) && IsSplat(c, 0, r)) return c;
  if (op == kMax && (x == c || r.SplatValue(c) == Scalar::Lowest(dtype))) return x;
  if (op == kMin && (x == c || r.SplatValue(c) == Scalar::Highest(dtype))) return x;
  if (op == kAnd && (x == c || all_ones())) return x;
  if (op == kAnd && IsSplat(c, 0, r)) return c;
  if (op == kOr && (x == c || all_ones())) return c;
  if ((op == kOr || op == kXor) && IsSplat(c, 0, r)) return x;
  return kKeep;
}

NodeId SimplifyBinary(ScalarOp op, NodeId x, NodeId y, Rewriter& r) {
  const Type& type = r[x].type;
  const auto splat = [&](int value) {
    return r.Splat(Scalar::FromInt(type.dtype, value), type.shape);
  };
  if (op == kSub && IsSplat(y, 0.0, r)) return x;
  if ((op == kSub || op == kXor) && x == y && !IsFloat(type.dtype)) return splat(0);
  if ((op == kDiv || op == kPow) && IsSplat(y, 1, r)) return x;
  if (op == kPow && IsSplat(y, 0, r)) return splat(1);
  if (op == kPow && IsSplat(y, 2, r)) return r.Map(kMul, {x, x});
  if (op == kPow && IsSplat(y, 3, r) && !IsFloat(type.dtype)) {
    return r.Map(kMul, {r.Map(kMul, {x, x}), x});
  }
  if (const auto reciprocal = op == kDiv ? ExactReciprocal(r.SplatValue(y)) : std::nullopt) {
    return r.Map(kMul, {x, r.Splat(*reciprocal, type.shape)});
  }
  const NodeId simpler = SimplifyCommuting(op, x, y, r);
  return simpler != kKeep ? simpler : SimplifyCommuting(op, y, x, r);
}

NodeId SimplifySelect(NodeId condition, NodeId x, NodeId y, Rewriter& r) {
  if (x == y || IsSplat(condition, 1, r)) return x;
  if (IsSplat(condition, 0, r)) return y;
  if (r[condition].Is(kNot)) return r.Map(kSelect, {r[condition].operands[0], y, x});
  return kKeep;
}

}  // namespace

NodeId SimplifyCast(const Node& node, Rewriter& r) {
  if (!node.Is(kCast)) return kKeep;
  const NodeId x = node.operands[0];
  if (r[x].type.dtype == node.type.dtype && IsRounded(x, r)) return x;
  if (!r[x].Is(kCast)) return kKeep;
  const NodeId original = r[x].operands[0];
  return Widens(r[original].type.dtype, r[x].type.dtype) ? r.Add(node.op, {original}) : kKeep;
}

NodeId SplitWideDot(const Node& node, Rewriter& r) {
  if (!node.Is<op::Dot>() || node.As<op::Dot>()->sum != op::Dot::kWide) return kKeep;
  op::Dot dot = *node.As<op::Dot>();
  dot.sum = op::Dot::kUnrounded;
  return r.Cast(r.Add(dot, node.operands), node.type.dtype);
}

NodeId SimplifyAlgebra(const Node& node, Rewriter& r) {
  if (!node.Is<op::Map>()) return kKeep;
  const ScalarOp op = node.As<op::Map>()->op;
  const std::vector<NodeId>& x = node.operands;
  if (x.size() == 1) return SimplifyUnary(op, x[0], r);
  if (x.size() == 2) return SimplifyBinary(op, x[0], x[1], r);
  return op == kSelect ? SimplifySelect(x[0], x[1], x[2], r) : kKeep;
}

}  // namespace cinn_like
