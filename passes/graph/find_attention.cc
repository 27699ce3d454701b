#include "passes/graph/find_attention.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "passes/graph/row_values.h"

namespace cinn_like {
namespace {

using enum ScalarOp;

// A tile holds whole heads, and wider values would have the softmax computed several times.
constexpr int64_t kWidestHead = 256;
constexpr int kMostScoreOps = 32;
// A scale beyond this is there to keep the products in range.
constexpr double kMostMovedScale = 64;

// The operand that is compared with -inf for equality, either way.
std::optional<NodeId> ComparedWithMasked(const Graph& graph, const Node& node) {
  for (int side = 0; side < 2 && (node.Is(kEqual) || node.Is(kNotEqual)); ++side) {
    if (SplatOf(graph, node.operands[side]) == -std::numeric_limits<double>::infinity())
      return node.operands[1 - side];
  }
  return std::nullopt;
}

// If the bool `id` says whether its row of `x` is -inf throughout, its value for such a row.
std::optional<bool> TestsMaskedRow(const Graph& graph, NodeId id, NodeId x) {
  Shape index = AnyIndex(graph[x].type.shape);
  const Shape row(index.begin(), index.end() - 1);
  // Whether `id` is the opposite of the test, and what the reduction on the way asks of a row.
  bool flipped = false;
  std::optional<bool> asks_all;
  for (int step = 0; step < 2 * kMaxSteps; ++step) {
    const Node& node = graph[id];
    if (const std::optional<NodeId> compared = ComparedWithMasked(graph, node)) {
      const bool when_masked = node.Is(kEqual) != flipped;
      if (asks_all)
        return Unwidened(graph, *compared) == Unwidened(graph, x) && *asks_all == when_masked
                   ? std::optional(when_masked)
                   : std::nullopt;
      for (id = *compared; Moves(graph[id]) && step < 4 * kMaxSteps;
           id = graph[id].operands[0], ++step)
        index = OperandIndex(graph, graph[id], index);
      const Node& most = graph[id];
      const bool is_maximum =
          most.op == Op(op::Reduce{Combiner::kMax, {graph[x].type.rank() - 1}}) &&
          Unwidened(graph, most.operands[0]) == Unwidened(graph, x);
      return is_maximum && index == row ? std::optional(when_masked) : std::nullopt;
    }
    const auto* reduce = node.As<op::Reduce>();
    if (reduce != nullptr && reduce->picks_element() && !asks_all && index == row &&
        reduce->axes == Axes{graph[x].type.rank() - 1}) {
      asks_all = (reduce->combiner == Combiner::kMin) != flipped;
    } else if (Moves(node) && !asks_all) {
      index = OperandIndex(graph, node, index);
    } else if (node.Is(kNot) && node.type.dtype == kBool) {
      flipped = !flipped;
    } else if (!node.Is(kCast)) {
      break;
    }
    id = node.operands[0];
  }
  return std::nullopt;
}

// The x for which `id` is softmax(x) along the last axis.
std::optional<NodeId> ArgumentOfSoftmax(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (!node.Is(kDiv) || !IsPrivate(graph, node.operands[0], 2)) return std::nullopt;
  const Axes axes = {node.type.rank() - 1};
  const Node& weights = graph[node.operands[0]];
  const std::optional<RowValue> sum =
      TraceRowValue(graph, node.operands[1], node.operands[0], axes);
  if (!sum || sum->mean || sum->rounding ||
      graph[sum->reduction].As<op::Reduce>()->combiner != Combiner::kSum ||
      !MatchExpSum(graph, weights, axes))
    return std::nullopt;
  return graph[Unwidened(graph, weights.operands[0])].operands[0];
}

struct Attention {
  NodeId scores;
  op::Dot::Left left;
};

std::optional<Attention> MatchAttention(const Graph& graph, const Node& dot) {
  const DType dtype = dot.type.dtype;
  if (!IsFloat(dtype) || dot.type.shape.back().range().max > kWidestHead) return std::nullopt;
  // A select that gives zeros in place of some weights, and the side on which they are.
  const Node* guard = nullptr;
  int zeros = 0;
  size_t readers = 1;
  NodeId id = dot.operands[0];
  for (int step = 0; step < kMaxSteps && IsPrivate(graph, id, std::exchange(readers, 1)); ++step) {
    const Node& node = graph[id];
    if (node.Is(kSelect) && guard == nullptr) {
      guard = &node;
      zeros = SplatOf(graph, node.operands[1]) == 0 ? 1 : 2;
      if (SplatOf(graph, node.operands[zeros]) != 0) break;
      id = node.operands[3 - zeros];
      if (graph[node.operands[0]].Is(kIsNan)) readers = 2;
    } else if (KeepsRows(graph, node) ||
               (node.Is(kCast) &&
                (node.type.dtype == dtype || node.type.dtype == ComputeType(dtype)))) {
      id = node.operands[0];
    } else if (const std::optional<NodeId> x = ArgumentOfSoftmax(graph, id)) {
      if (ComputeType(graph[*x].type.dtype) != ComputeType(dtype)) break;
      if (guard == nullptr) return Attention{*x, op::Dot::kSoftmax};
      const Node& test = graph[guard->operands[0]];
      if (test.Is(kIsNan) && zeros == 1 && test.operands[0] == guard->operands[2])
        return Attention{*x, op::Dot::kSoftmaxOrZeroIfNan};
      if (guard->type.shape != graph[*x].type.shape ||
          TestsMaskedRow(graph, guard->operands[0], *x) != std::optional(zeros == 1))
        break;
      return Attention{*x, op::Dot::kSoftmaxOrZeroIfMasked};
    } else {
      break;
    }
  }
  return std::nullopt;
}

// Whether a scale of `id` is part of the op that sums it, as Gemm's alpha is.
bool MovesUnroundedSum(const Graph& graph, NodeId id) {
  for (int step = 0; step < kMaxSteps && Moves(graph[id]); ++step) id = graph[id].operands[0];
  return graph[id].IsUnroundedSum();
}

// Exporters scale the queries and the keys, maybe in float32. Without that, both can be copied as
// they are. The scale is multiplied into `moved`.
NodeId Unscaled(const Graph& graph, NodeId operand, double& moved, Rewriter& r) {
  std::vector<NodeId> moves;
  NodeId id = operand;
  for (int step = 0; step < kMaxSteps && IsPrivate(graph, id); ++step, id = graph[id].operands[0]) {
    const Node& node = graph[id];
    for (int side = 0; side < 2 && node.Is(kMul); ++side) {
      const double scale = SplatOf(graph, node.operands[side]);
      const NodeId unscaled = Unwidened(graph, node.operands[1 - side]);
      NodeId x = r.CopyOf(unscaled);
      if (!(scale >= 1 / kMostMovedScale && scale <= kMostMovedScale) ||
          r[x].type.dtype != graph[operand].type.dtype || MovesUnroundedSum(graph, unscaled))
        continue;
      moved *= scale;
      for (; !moves.empty(); moves.pop_back()) x = r.Add(graph[moves.back()].op, {x});
      return x;
    }
    if (Moves(node)) {
      moves.push_back(id);
    } else if (!node.Is(kCast) || !IsNarrowFloat(node.type.dtype) ||
               graph[node.operands[0]].type.dtype != kF32) {
      break;
    }
  }
  return r.CopyOf(operand);
}

// What stands for `result`, which is the dot or a cast of it, with the scales behind the dot. The
// model never holds the product without them, so that is not rounded.
NodeId WithScalesBehind(const Graph& graph, const Node& dot, const Node& result, Rewriter& r) {
  double scale = 1;
  const std::vector<NodeId> operands = {Unscaled(graph, dot.operands[0], scale, r),
                                        Unscaled(graph, dot.operands[1], scale, r)};
  op::Dot op = *dot.As<op::Dot>();
  if (scale != 1) op.sum = op::Dot::kUnrounded;
  NodeId product = r.Add(op, operands);
  const auto& [dtype, shape] = result.type;
  if (dtype != dot.type.dtype) product = r.Cast(product, dtype);
  return scale == 1 ? product
                    : r.Map(kMul, {product, r.Splat(Scalar::FromDouble(dtype, scale), shape)});
}

// The node after which a dot's moved scales can apply. A 16-bit product with them may be rounded,
// so for an unrounded sum that is its cast to float32.
std::optional<NodeId> PlaceForScales(const Graph& graph, NodeId dot) {
  if (!graph[dot].IsUnroundedSum()) return dot;
  const NodeId reader = graph.consumers(dot)[0];
  return Unwidened(graph, reader) == dot ? std::optional(reader) : std::nullopt;
}

// The dot from which `scores` is computed element by element, if nothing else reads what is
// between.
std::optional<NodeId> DotBehindScores(const Graph& graph, NodeId scores) {
  std::vector<NodeId> pending = {scores};
  for (size_t next = 0; next < std::min<size_t>(pending.size(), kMostScoreOps); ++next) {
    const Node& node = graph[pending[next]];
    if (node.Is<op::Dot>()) {
      const bool fits = graph[node.operands[0]].type.shape.back().range().max <= kWidestHead;
      return fits ? std::optional(pending[next]) : std::nullopt;
    }
    if (!node.Is<op::Map>() && !KeepsRows(graph, node)) continue;
    for (NodeId operand : node.operands) {
      // The scores themselves are also read by the softmax's maximum.
      if (IsPrivate(graph, operand)) pending.push_back(operand);
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<bool> AttendingDots(const Graph& graph) {
  std::vector<bool> attending(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto* dot = graph[id].As<op::Dot>();
    if (dot == nullptr || dot->left == op::Dot::kAsGiven) continue;
    attending[id] = true;
    if (const auto scores = DotBehindScores(graph, graph[id].operands[0]))
      attending[*scores] = true;
  }
  return attending;
}

Graph FindAttention(const Graph& graph) {
  absl::flat_hash_map<NodeId, Attention> found;
  // By the place for their scales.
  absl::flat_hash_map<NodeId, NodeId> score_dots;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!graph[id].Is<op::Dot>()) continue;
    const std::optional<Attention> attention = MatchAttention(graph, graph[id]);
    if (!attention) continue;
    found[id] = *attention;
    const std::optional<NodeId> dot = DotBehindScores(graph, attention->scores);
    if (const auto place = dot ? PlaceForScales(graph, *dot) : std::nullopt)
      score_dots[*place] = *dot;
  }
  if (found.empty()) return graph;
  return ReplaceNodes(graph, [&](NodeId id, Rewriter& r) {
    const Node& node = graph[id];
    if (const auto dot = score_dots.find(id);
        dot != score_dots.end() && !found.contains(dot->second))
      return WithScalesBehind(graph, graph[dot->second], node, r);
    const auto attention = found.find(id);
    if (attention == found.end()) return kKeep;
    NodeId scores = r.CopyOf(attention->second.scores);
    if (IsNarrowFloat(r[scores].type.dtype)) scores = r.Cast(scores, kF32);
    if (const Shape& shape = graph[node.operands[0]].type.shape; r[scores].type.shape != shape)
      scores = r.Add(op::Reshape{shape}, {scores});
    op::Dot dot = *node.As<op::Dot>();
    dot.left = attention->second.left;
    return r.Add(dot, {scores, r.CopyOf(node.operands[1])});
  });
}

}  // namespace cinn_like
