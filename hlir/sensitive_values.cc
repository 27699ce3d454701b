#include "hlir/sensitive_values.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <utility>

#include "hlir/equal_nodes.h"
#include "hlir/value_bounds.h"

namespace cinn_like {
namespace {

using enum ScalarOp;

// Enough for any activation, and the bound keeps the analysis linear.
constexpr int kMostDepth = 4;
// Each level pairs every operand of one op with every operand of another.
constexpr int kMostTiedDepth = 3;

// The value that `id` only moves, negates or casts.
NodeId BeneathMoves(const Graph& graph, NodeId id) {
  for (int step = 0; step < 2 * kMostDepth; ++step) {
    id = BeneathFloatCasts(graph, id);
    const Node& node = graph[id];
    if (!node.Is<op::View>() && !node.Is<op::Reshape>() && !node.Is(kCopy) && !node.Is(kNeg)) break;
    id = node.operands[0];
  }
  return id;
}

class Discontinuities {
 public:
  explicit Discontinuities(const Graph& graph)
      : graph_(graph), bounds_(ValueBounds(graph)), is_score_(graph.size()) {
    for (const Node& node : graph.nodes()) {
      if (!node.Is(kExp)) continue;
      const Node& shifted = graph[BeneathFloatCasts(graph, node.operands[0])];
      if (!shifted.Is(kSub)) continue;
      const NodeId x = BeneathMoves(graph, shifted.operands[0]);
      if (BeneathMaximum(shifted.operands[1]) == x) is_score_[x] = true;
    }
  }

  // The scores of a softmax, if the node compares them or their maximum with -inf. That is how
  // models ask whether a row is masked.
  std::optional<NodeId> GuardedScores(NodeId id) const {
    const Node& node = graph_[id];
    for (int side = 0; side < 2 && (node.Is(kEqual) || node.Is(kNotEqual)); ++side) {
      const NodeId x = BeneathMaximum(node.operands[1 - side]);
      if (bounds_[node.operands[side]].Is(kMasked) && is_score_[x]) return x;
    }
    return std::nullopt;
  }

  // Whether the least change in an operand may make a large one in the result, or a NaN.
  bool At(NodeId id) const {
    const Node& node = graph_[id];
    if (const auto* reduce = node.As<op::Reduce>())
      return reduce->combiner == Combiner::kArgMax || reduce->combiner == Combiner::kArgMin;
    if (!node.Is<op::Map>()) return node.Is<op::WeightedSelect>();
    const Bounds first = bounds_[node.operands[0]];
    const Bounds last = bounds_[node.operands.back()];
    switch (node.As<op::Map>()->op) {
      case kCast:
        return !IsFloat(node.type.dtype) || IsStorageType(node.type.dtype);
      case kBitCast:
      case kFloor:
      case kCeil:
      case kRound:
      case kRem:
      case kMod:
      case kSign:
        return true;
      case kEqual:
      case kNotEqual:
        return !GuardedScores(id);
      case kLess:
      case kLessEqual:
        return !IsKink(id);
      case kSqrt:
      case kRsqrt:
      case kLog:
        return !first.Within({.low = 0});
      case kPow:
        return !first.Within({.low = 0}) && !last.IsWholeNumber();
      case kLog1p:
        return !first.Within({.low = -1});
      case kAcosh:
        return !first.Within({.low = 1});
      case kAsin:
      case kAcos:
      case kAtanh:
        return !first.Within({-1, 1});
      default:
        return false;
    }
  }

 private:
  static constexpr double kMasked = -std::numeric_limits<double>::infinity();

  NodeId BeneathMaximum(NodeId id) const {
    id = BeneathMoves(graph_, id);
    const auto* reduce = graph_[id].As<op::Reduce>();
    const bool is_maximum =
        reduce != nullptr && reduce->picks_element() && reduce->combiner != Combiner::kMin;
    return is_maximum ? BeneathMoves(graph_, graph_[id].operands[0]) : id;
  }

  // Whether x is compared with 0 only to choose between values that meet there, as in a leaky ReLU.
  bool IsKink(NodeId comparison) const {
    const std::vector<NodeId>& sides = graph_[comparison].operands;
    const int zero = bounds_[sides[0]].Is(0) ? 0 : 1;
    if (!bounds_[sides[zero]].Is(0) || graph_.IsOutput(comparison)) return false;
    const NodeId x = BeneathFloatCasts(graph_, sides[1 - zero]);
    return std::ranges::all_of(graph_.consumers(comparison), [&](NodeId reader) {
      const Node& select = graph_[reader];
      return select.Is(kSelect) && VanishesWith(x, select.operands[1], kMostDepth) &&
             VanishesWith(x, select.operands[2], kMostDepth);
    });
  }

  bool VanishesWith(NodeId x, NodeId id, int depth) const {
    id = BeneathFloatCasts(graph_, id);
    if (id == x || bounds_[id].Is(0)) return true;
    const Node& node = graph_[id];
    const auto vanishes = [&](NodeId operand) { return VanishesWith(x, operand, depth - 1); };
    return depth > 0 && (node.Is(kMul) || node.Is(kExpm1)) &&
           std::ranges::any_of(node.operands, vanishes);
  }

  const Graph& graph_;
  const std::vector<Bounds> bounds_;
  std::vector<bool> is_score_;
};

// Spreads sensitivity back to operands, and across to values that may cancel a sensitive one: if
// only one of p and q were rounded, p - q would not be 0 where they are equal. Equal subexpressions
// count as one value.
class Sensitivity {
 public:
  explicit Sensitivity(const Graph& graph)
      : graph_(graph), first_(FirstEqualNodes(graph)), ties_(graph.size()), marked_(graph.size()) {}

  bool Has(NodeId id) const { return marked_[first_[id]]; }

  // Makes x and y equally sensitive if both are computed in 16 bits, or by one op. In that case
  // their operands are tied in turn, as p and q are in 3*p - 3*q.
  void Tie(NodeId x, NodeId y, int depth) {
    x = first_[BeneathMoves(graph_, x)];
    y = first_[BeneathMoves(graph_, y)];
    const Node& a = graph_[x];
    const Node& b = graph_[y];
    if (x == y || a.operands.empty() || b.operands.empty()) return;
    if (!IsFloat(a.type.dtype) || !IsFloat(b.type.dtype)) return;
    const bool alike = a.op == b.op;
    if (!alike && !(IsNarrowFloat(a.type.dtype) && IsNarrowFloat(b.type.dtype))) return;
    ties_[x].push_back(y);
    ties_[y].push_back(x);
    if (!alike || depth == 0 || !(a.Is<op::Map>() || a.Is<op::Reduce>())) return;
    for (NodeId left : a.operands) {
      for (NodeId right : b.operands) Tie(left, right, depth - 1);
    }
  }

  void Spread(std::vector<NodeId> pending) {
    while (!pending.empty()) {
      const NodeId id = first_[pending.back()];
      pending.pop_back();
      if (marked_[id]) continue;
      marked_[id] = true;
      pending.insert(pending.end(), ties_[id].begin(), ties_[id].end());
      const Node& node = graph_[id];
      if (!node.Is<op::Dot>())
        pending.insert(pending.end(), node.operands.begin(), node.operands.end());
    }
  }

  // Marks the sum of float16 scores and their mask, which may overflow though both are finite. To
  // round after the other ops too would slow attention's inner loop. It follows Spread.
  void MarkScores(NodeId id, int depth) {
    id = BeneathMoves(graph_, id);
    const Node& node = graph_[id];
    if (node.Is(kSelect) && depth > 0) {
      for (int side : {1, 2}) MarkScores(node.operands[side], depth - 1);
    } else if (node.type.dtype == kF16 && (node.Is(kAdd) || node.Is(kSub))) {
      marked_[first_[id]] = true;
    }
  }

 private:
  const Graph& graph_;
  const std::vector<NodeId> first_;
  // These two are indexed by the first of equal nodes.
  std::vector<std::vector<NodeId>> ties_;
  std::vector<bool> marked_;
};

}  // namespace

std::vector<bool> SensitiveValues(const Graph& graph) {
  const Discontinuities discontinuities(graph);
  std::vector<bool> live(graph.size());
  std::vector<NodeId> decisive, scores, cancelling;
  for (NodeId id = graph.size(); id-- > 0;) {
    if (!live[id] && !graph.IsOutput(id)) continue;
    const Node& node = graph[id];
    for (NodeId operand : node.operands) live[operand] = true;
    if (discontinuities.At(id))
      decisive.insert(decisive.end(), node.operands.begin(), node.operands.end());
    if (const auto guarded = discontinuities.GuardedScores(id)) scores.push_back(*guarded);
    if (node.Is(kAdd) || node.Is(kSub) || node.Is(kDiv)) cancelling.push_back(id);
  }
  std::vector<bool> sensitive(graph.size());
  if (decisive.empty() && scores.empty()) return sensitive;
  Sensitivity sensitivity(graph);
  for (NodeId id : cancelling)
    sensitivity.Tie(graph[id].operands[0], graph[id].operands[1], kMostTiedDepth);
  sensitivity.Spread(std::move(decisive));
  for (NodeId id : scores) sensitivity.MarkScores(id, kMostDepth);
  for (NodeId id = 0; id < graph.size(); ++id) sensitive[id] = sensitivity.Has(id);
  return sensitive;
}

}  // namespace cinn_like
