#include "hlir/value_bounds.h"

#include <algorithm>
#include <cmath>

namespace cinn_like {
namespace {

using enum ScalarOp;

constexpr Bounds kNotNegative{.low = 0};
// No spelling stacks more, and the bound keeps the analysis linear.
constexpr int kMostCasts = 4;

Bounds Hull(Bounds a, Bounds b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }
Bounds Negated(Bounds x) { return {-x.high, -x.low}; }
Bounds Magnitude(Bounds x) { return {std::max({x.low, -x.high, 0.0}), std::max(-x.low, x.high)}; }
Bounds SumOfBounds(Bounds a, Bounds b) { return {a.low + b.low, a.high + b.high}; }

Bounds ProductOfBounds(Bounds a, Bounds b) {
  const auto times = [](double x, double y) { return x == 0 || y == 0 ? 0 : x * y; };
  const auto [low, high] = std::minmax(
      {times(a.low, b.low), times(a.low, b.high), times(a.high, b.low), times(a.high, b.high)});
  return {low, high};
}

Bounds OfFloatMap(const Graph& graph, const Node& node, const std::vector<Bounds>& known) {
  const std::vector<NodeId>& x = node.operands;
  const Bounds a = known[x[0]];
  const Bounds b = known[x.back()];
  switch (node.As<op::Map>()->op) {
    case kCopy:
    case kCast:
      return IsStorageType(node.type.dtype) ? Bounds() : a;
    case kSelect:
      return Hull(known[x[1]], b);
    case kNeg:
      return Negated(a);
    case kAbs:
      return Magnitude(a);
    case kAdd:
      return SumOfBounds(a, b);
    case kSub:
      return SumOfBounds(a, Negated(b));
    case kFma:
      return SumOfBounds(ProductOfBounds(a, known[x[1]]), b);
    case kMul:
      if (BeneathFloatCasts(graph, x[0]) != BeneathFloatCasts(graph, x[1]))
        return ProductOfBounds(a, b);
      return ProductOfBounds(Magnitude(a), Magnitude(b));
    case kDiv:
      return a.low >= 0 && b.low >= 0 ? kNotNegative : Bounds();
    case kPow:
      return a.low >= 0 || (b.IsWholeNumber() && std::fmod(b.low, 2) == 0) ? kNotNegative
                                                                           : Bounds();
    case kMax:
      return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case kMin:
      return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case kSqrt:
    case kRsqrt:
    case kExp:
      return kNotNegative;
    case kSigmoid:
      return {0, 1};
    case kTanh:
    case kErf:
    case kSin:
    case kCos:
      return {-1, 1};
    default:
      return {};
  }
}

Bounds OfFold(Combiner combiner, int field, Bounds terms) {
  if (field == 1) return kNotNegative;
  const bool picks = combiner == Combiner::kMax || combiner == Combiner::kMin;
  return picks ? terms : terms.low >= 0 ? kNotNegative : Bounds();
}

Bounds OfNode(const Graph& graph, const Node& node, const std::vector<Bounds>& known) {
  const DType dtype = node.type.dtype;
  if (const auto* constant = node.As<op::Constant>(); constant && constant->value.size() == 1) {
    const double value = constant->value.Get(0).ToDouble();
    return {value, value};
  }
  if (const auto* iota = node.As<op::Iota>())
    return {.low = static_cast<double>(iota->start.range().min)};
  if (node.Is<op::View>() || node.Is<op::Reshape>() || node.Is<op::Gather>())
    return known[node.operands[0]];
  if (node.Is<op::Concat>()) {
    Bounds all = known[node.operands[0]];
    for (NodeId part : node.operands) all = Hull(all, known[part]);
    return all;
  }
  // Integer arithmetic wraps.
  if (!IsFloat(dtype))
    return dtype == kBool ? Bounds{0, 1} : IsSigned(dtype) ? Bounds() : kNotNegative;
  if (const auto* reduce = node.As<op::Reduce>())
    return OfFold(reduce->combiner, reduce->field, known[node.operands[0]]);
  if (const auto* scan = node.As<op::Scan>())
    return OfFold(scan->combiner, /*field=*/0, known[node.operands[0]]);
  return node.Is<op::Map>() ? OfFloatMap(graph, node, known) : Bounds();
}

}  // namespace

bool Bounds::IsWholeNumber() const { return Is(std::floor(low)); }

std::vector<Bounds> ValueBounds(const Graph& graph) {
  std::vector<Bounds> known;
  for (const Node& node : graph.nodes()) {
    const Bounds bounds = OfNode(graph, node, known);
    // A bound is NaN after such as inf - inf.
    known.push_back(bounds.low <= bounds.high ? bounds : Bounds());
  }
  return known;
}

NodeId BeneathFloatCasts(const Graph& graph, NodeId id) {
  for (int casts = 0; casts < kMostCasts && graph[id].Is(kCast); ++casts) {
    const NodeId operand = graph[id].operands[0];
    if (!IsFloat(graph[id].type.dtype) || !IsFloat(graph[operand].type.dtype)) break;
    id = operand;
  }
  return id;
}

}  // namespace cinn_like
