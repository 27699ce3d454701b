#include "passes/graph/relax_numerics.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "passes/graph/rewriter.h"
#include "passes/graph/row_values.h"

namespace cinn_like {
namespace {

using enum ScalarOp;

bool IsPrivateProduct(const Graph& graph, NodeId id) {
  return graph[id].Is(kMul) && IsPrivate(graph, id);
}

// Whether the least error in an operand can make a large one in the result.
bool IsStep(const Node& node) {
  if (const auto* reduce = node.As<op::Reduce>()) {
    return reduce->combiner == Combiner::kArgMax || reduce->combiner == Combiner::kArgMin;
  }
  if (node.Is(kCast)) return !IsFloat(node.type.dtype);
  for (ScalarOp op :
       {kBitCast, kFloor, kCeil, kRound, kRem, kMod, kSign, kEqual, kNotEqual, kLess, kLessEqual}) {
    if (node.Is(op)) return true;
  }
  return false;
}

// Whether a result that should have been exact is so again after this node.
bool AbsorbsError(const Node& node) { return node.Is(kCast) && IsNarrowFloat(node.type.dtype); }

// What lies between a value and the outputs.
struct Fate {
  bool always_narrowed = false;
  bool reaches_step = false;
};

std::vector<Fate> Fates(const Graph& graph) {
  std::vector<Fate> fates(graph.size());
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    Fate& fate = fates[id];
    fate.always_narrowed = !graph.IsOutput(id);
    for (NodeId reader : graph.consumers(id)) {
      fate.always_narrowed &= fates[reader].always_narrowed;
      fate.reaches_step |=
          IsStep(graph[reader]) || (fates[reader].reaches_step && !AbsorbsError(graph[reader]));
    }
    fate.always_narrowed |= IsNarrowFloat(graph[id].type.dtype);
  }
  return fates;
}

bool IsBroadcastVariable(const Graph& graph, NodeId id) {
  if (graph[id].Is<op::Reshape>()) id = graph[id].operands[0];
  const auto* view = graph[id].As<op::View>();
  const auto repeats = [](const op::View::Axis& axis) {
    return axis.step == 0 && axis.extent != 1;
  };
  return view != nullptr && std::ranges::any_of(view->axes, repeats) &&
         !graph[graph[id].operands[0]].Is<op::Constant>();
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
  if (ComputeType(node.type.dtype) != kF32 || fate.reaches_step) return false;
  if (map->op == kTanh) return IsNarrowFloat(node.type.dtype);
  if (map->op == kErf) return fate.always_narrowed && IsOnlyAddedToOne(graph, id);
  return fate.always_narrowed || (map->op == kDiv && IsBroadcastVariable(graph, node.operands[1]));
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

Graph FormFusedMultiplyAdds(const Graph& graph) {
  return ReplaceNodes(graph, [&](NodeId id, Rewriter& r) {
    const Node& node = graph[id];
    if (!(node.Is(kAdd) || node.Is(kSub)) || !IsFloat(node.type.dtype)) return kKeep;
    if (node.operands[0] == node.operands[1]) return kKeep;
    for (int side : {0, 1}) {
      if (!IsPrivateProduct(graph, node.operands[side])) continue;
      const std::vector<NodeId>& factors = graph[node.operands[side]].operands;
      NodeId a = r.CopyOf(factors[0]);
      NodeId c = r.CopyOf(node.operands[1 - side]);
      NodeId& subtracted = side == 0 ? c : a;
      if (node.Is(kSub)) subtracted = r.Map(kNeg, {subtracted});
      return r.Map(kFma, {a, r.CopyOf(factors[1]), c});
    }
    return kKeep;
  });
}

Graph ChooseApproximations(const Graph& graph) {
  const std::vector<Fate> fates = Fates(graph);
  return ReplaceNodes(graph, [&](NodeId id, Rewriter& r) {
    const Node& node = graph[id];
    if (const auto tanh = TanhPlusOne(graph, id);
        tanh && fates[*tanh].always_narrowed && !fates[*tanh].reaches_step)
      return AsSigmoid(graph, *tanh, r);
    if (!MayApproximate(graph, id, fates[id])) return kKeep;
    std::vector<NodeId> operands;
    for (NodeId operand : node.operands) operands.push_back(r.CopyOf(operand));
    return r.Add(op::Map{.op = node.As<op::Map>()->op, .approximate = true}, std::move(operands));
  });
}

}  // namespace cinn_like
