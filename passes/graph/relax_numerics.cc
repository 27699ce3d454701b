#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <limits>
#include <optional>
#include <vector>

#include "hlir/sensitive_values.h"
#include "passes/graph/passes.h"
#include "passes/graph/rewriter.h"
#include "passes/graph/row_values.h"

namespace cinn_like {
namespace {

using enum ScalarOp;

bool IsOneOf(const Node& node, std::initializer_list<ScalarOp> ops) {
  return std::ranges::any_of(ops, [&](ScalarOp op) { return node.Is(op); });
}

// Whether a 16-bit node's result may have more precision than its type, though no operand has.
bool GainsPrecision(const Node& node) {
  if (const auto* reduce = node.As<op::Reduce>()) return !reduce->picks_element();
  if (node.Is<op::Map>())
    return !node.IsRoundingCast() &&
           !IsOneOf(node, {kCopy, kSelect, kNeg, kAbs, kSign, kFloor, kCeil, kRound, kMax, kMin});
  return (node.Is<op::Dot>() && !node.IsUnroundedSum()) || node.Is<op::Scan>() ||
         node.Is<op::RaggedReduce>() || node.Is<op::WeightedSelect>() || node.Is<op::Scatter>();
}

// The 16-bit float of which every element is a value, if any. Those have at most 11 significant
// bits.
std::optional<DType> NarrowTypeOf(const Graph& graph, NodeId id) {
  for (int step = 0; step < kMaxSteps && (IsView(graph[id]) || Unwidened(graph, id) != id); ++step)
    id = graph[id].operands[0];
  const Node& node = graph[id];
  if (IsNarrowFloat(node.type.dtype) && (node.operands.empty() || node.IsRoundingCast()))
    return node.type.dtype;
  return std::nullopt;
}

// Whether a product of finite factors is finite in the type that it is computed in.
bool StaysInRange(const Graph& graph, const Node& product) {
  constexpr double kLargestHalf = 65504;
  const double limit = product.type.dtype == kF64 ? std::numeric_limits<double>::max()
                                                  : std::numeric_limits<float>::max();
  const auto largest = [&](NodeId x) {
    if (const double splat = SplatOf(graph, x); !std::isnan(splat)) return std::abs(splat);
    return NarrowTypeOf(graph, x) == kF16 ? kLargestHalf : limit;
  };
  return largest(product.operands[0]) * largest(product.operands[1]) <= limit;
}

bool IsExactProduct(const Graph& graph, const Node& node) {
  const auto is_power_of_two = [&](NodeId x) {
    int exponent = 0;
    return std::abs(std::frexp(SplatOf(graph, x), &exponent)) == 0.5;
  };
  const auto has_few_bits = [&](NodeId x) { return NarrowTypeOf(graph, x).has_value(); };
  return node.Is(kMul) && StaysInRange(graph, node) &&
         (std::ranges::any_of(node.operands, is_power_of_two) ||
          std::ranges::all_of(node.operands, has_few_bits));
}

// What lies between a value and the outputs.
struct Fate {
  // Every path has a 16-bit float on it.
  bool always_narrowed = false;
  // On every path it is rounded to 16 bits, having only been moved or scaled.
  bool rounded_next = false;
};

std::vector<Fate> Fates(const Graph& graph) {
  std::vector<Fate> fates(graph.size());
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    Fate& fate = fates[id];
    const bool narrow = IsNarrowFloat(graph[id].type.dtype);
    fate.always_narrowed = fate.rounded_next = !graph.IsOutput(id);
    for (NodeId reader : graph.consumers(id)) {
      const Node& node = graph[reader];
      const bool scales = IsView(node) || node.Is<op::Concat>() ||
                          IsOneOf(node, {kCast, kSelect, kNeg, kMul, kDiv});
      fate.always_narrowed &= fates[reader].always_narrowed;
      fate.rounded_next &= (scales && fates[reader].rounded_next) || (narrow && node.Is<op::Dot>());
    }
    fate.always_narrowed |= narrow;
    fate.rounded_next |= narrow && (graph.IsOutput(id) || graph[id].IsRoundingCast());
  }
  return fates;
}

// Whether the value is only read as 1 + value, where its error need not be in proportion to it.
bool IsOnlyAddedToOne(const Graph& graph, NodeId id) {
  const auto is_one = [&](NodeId operand) { return SplatOf(graph, operand) == 1; };
  return !graph.IsOutput(id) && std::ranges::all_of(graph.consumers(id), [&](NodeId reader) {
    return graph[reader].Is(kAdd) && std::ranges::any_of(graph[reader].operands, is_one);
  });
}

bool MayApproximate(const Graph& graph, NodeId id, Fate fate) {
  const Node& node = graph[id];
  const auto* map = node.As<op::Map>();
  if (map == nullptr || Info(map->op).cuda.approximate == nullptr) return false;
  if (ComputeType(node.type.dtype) != kF32) return false;
  if (map->op == kTanh) return IsNarrowFloat(node.type.dtype);
  if (map->op == kErf) return fate.always_narrowed && IsOnlyAddedToOne(graph, id);
  return map->op == kDiv || map->op == kSqrt ? fate.rounded_next : fate.always_narrowed;
}

bool IsReciprocalRoot(const Graph& graph, const Node& node) {
  return node.Is(kDiv) && SplatOf(graph, node.operands[0]) == 1 &&
         graph[node.operands[1]].Is(kSqrt);
}

// The float32 tanh that the node adds 1 to, if nothing else reads it.
std::optional<NodeId> TanhPlusOne(const Graph& graph, NodeId id) {
  if (!graph[id].Is(kAdd) || graph[id].type.dtype != kF32) return std::nullopt;
  for (NodeId operand : graph[id].operands) {
    if (graph[operand].Is(kTanh) && IsOnlyAddedToOne(graph, operand)) return operand;
  }
  return std::nullopt;
}

// 1 + tanh(x) is 2 sigmoid(2x), which takes a third of the instructions and cancels nothing.
NodeId AsSigmoid(const Graph& graph, NodeId tanh, Rewriter& r) {
  const NodeId two = r.Splat(Scalar::FromDouble(kF32, 2), graph[tanh].type.shape);
  const NodeId doubled = r.Map(kMul, {r.CopyOf(graph[tanh].operands[0]), two});
  return r.Map(kMul, {r.Add(op::Map{.op = kSigmoid, .approximate = true}, {doubled}), two});
}

}  // namespace

Graph RoundSensitiveValues(const Graph& graph) {
  std::vector<bool> rounds = SensitiveValues(graph);
  for (NodeId id = 0; id < graph.size(); ++id)
    rounds[id] = rounds[id] && IsNarrowFloat(graph[id].type.dtype) && GainsPrecision(graph[id]);
  if (std::ranges::count(rounds, true) == 0) return graph;
  return ReplaceNodes(graph, [&](NodeId id, Rewriter& r) {
    if (!rounds[id]) return kKeep;
    return r.Cast(r.Add(graph[id].op, r.OperandsOf(graph[id])), graph[id].type.dtype);
  });
}

Graph FormFusedMultiplyAdds(const Graph& graph) {
  // Even an exact product may underflow alone.
  const std::vector<bool> sensitive = SensitiveValues(graph);
  return ReplaceNodes(graph, [&](NodeId id, Rewriter& r) {
    const Node& node = graph[id];
    if (!(node.Is(kAdd) || node.Is(kSub)) || !IsFloat(node.type.dtype)) return kKeep;
    if (sensitive[id] || node.operands[0] == node.operands[1]) return kKeep;
    for (int side : {0, 1}) {
      const NodeId product = node.operands[side];
      if (!IsPrivate(graph, product) || !IsExactProduct(graph, graph[product])) continue;
      // A sum of two dots may need no instruction, as one can start from the other.
      if (IsEpilogue(graph, product) && IsEpilogue(graph, node.operands[1 - side])) continue;
      const std::vector<NodeId>& factors = graph[product].operands;
      NodeId a = r.CopyOf(factors[0]);
      NodeId c = r.CopyOf(node.operands[1 - side]);
      NodeId& subtracted = side == 0 ? c : a;
      if (node.Is(kSub)) subtracted = r.Map(kNeg, {subtracted});
      return r.Map(kFma, {a, r.CopyOf(factors[1]), c});
    }
    return kKeep;
  });
}

Graph ChooseApproximations(const Graph& graph, bool has_exact_rsqrt) {
  const std::vector<bool> sensitive = SensitiveValues(graph);
  const std::vector<Fate> fates = Fates(graph);
  return ReplaceNodes(graph, [&](NodeId id, Rewriter& r) {
    const Node& node = graph[id];
    if (IsReciprocalRoot(graph, node) &&
        (has_exact_rsqrt || (fates[id].always_narrowed && !sensitive[id])))
      return r.Map(kRsqrt, r.OperandsOf(graph[node.operands[1]]));
    if (sensitive[id]) return kKeep;
    if (const auto tanh = TanhPlusOne(graph, id); tanh && fates[*tanh].always_narrowed)
      return AsSigmoid(graph, *tanh, r);
    if (!MayApproximate(graph, id, fates[id])) return kKeep;
    return r.Add(op::Map{.op = node.As<op::Map>()->op, .approximate = true}, r.OperandsOf(node));
  });
}

}  // namespace cinn_like
