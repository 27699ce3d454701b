#include "hlir/sensitive_values.h"

#include <algorithm>
#include <limits>

#include "hlir/value_bounds.h"

namespace cinn_like {
namespace {

using enum ScalarOp;

// Enough for any activation, and the bound keeps the analysis linear.
constexpr int kMostDepth = 4;

class Discontinuities {
 public:
  explicit Discontinuities(const Graph& graph) : graph_(graph), bounds_(ValueBounds(graph)) {}

  // Whether the least change in an operand may make a large one in the result, or a NaN.
  bool At(NodeId id) const {
    const Node& node = graph_[id];
    if (const auto* reduce = node.As<op::Reduce>())
      return reduce->combiner == Combiner::kArgMax || reduce->combiner == Combiner::kArgMin;
    if (!node.Is<op::Map>()) return false;
    const Bounds first = bounds_[node.operands[0]];
    const Bounds last = bounds_[node.operands.back()];
    switch (node.As<op::Map>()->op) {
      case kCast:
        return !IsFloat(node.type.dtype);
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
        // That is how models ask whether a score is masked.
        return !first.Is(kMasked) && !last.Is(kMasked);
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
};

}  // namespace

std::vector<bool> SensitiveValues(const Graph& graph) {
  const Discontinuities discontinuities(graph);
  std::vector<bool> live(graph.size());
  std::vector<bool> sensitive(graph.size());
  for (NodeId id = graph.size(); id-- > 0;) {
    if (!live[id] && !graph.IsOutput(id)) continue;
    const bool passes = !graph[id].Is<op::Dot>() && (sensitive[id] || discontinuities.At(id));
    for (NodeId operand : graph[id].operands) {
      live[operand] = true;
      sensitive[operand] = sensitive[operand] || passes;
    }
  }
  return sensitive;
}

}  // namespace cinn_like
