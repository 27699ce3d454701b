#include "passes/graph/find_attention.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "passes/graph/row_values.h"

namespace cinn_like {
namespace {

using enum ScalarOp;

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
      for (id = *compared; IsView(graph[id]) && step < 4 * kMaxSteps;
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
    } else if (IsView(node) && !asks_all) {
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

// The softmax of `scores` along their last axis.
struct Attention {
  NodeId scores;
  NodeId maximum;
  NodeId sum;
  // The node that the model knows it by.
  NodeId quotient;
  ZeroRows zeros = ZeroRows::kNone;
  // The last node that has its values: the dot's operand, unless dropout follows.
  NodeId weights = kKeep;
};

std::optional<Attention> AsSoftmax(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (!node.Is(kDiv) || !IsPrivate(graph, node.operands[0], 2)) return std::nullopt;
  const Axes axes = {node.type.rank() - 1};
  const Node& weights = graph[node.operands[0]];
  const std::optional<RowValue> sum =
      TraceRowValue(graph, node.operands[1], node.operands[0], axes);
  const std::optional<RowValue> maximum = MatchExpSum(graph, weights, axes);
  if (!sum || sum->mean || sum->rounding || !maximum ||
      graph[sum->reduction].As<op::Reduce>()->combiner != Combiner::kSum)
    return std::nullopt;
  return Attention{graph[Unwidened(graph, weights.operands[0])].operands[0], maximum->reduction,
                   sum->reduction, id};
}

// A node that only drops or scales the values of one operand, as dropout does.
struct Thinning {
  NodeId weights;
  // The operand that says which, if it drops any.
  std::optional<NodeId> mask;
};

std::optional<Thinning> AsThinning(const Graph& graph, const Node& node) {
  const auto is_modest = [](double scale) { return scale > 0 && scale <= kMostWeightScale; };
  const std::vector<NodeId>& x = node.operands;
  if (node.Is(kDiv) && is_modest(1 / SplatOf(graph, x[1]))) return Thinning{x[0]};
  for (int side : {0, 1}) {
    if (node.Is(kSelect) && SplatOf(graph, x[1 + side]) == 0) return Thinning{x[2 - side], x[0]};
    if (!node.Is(kMul)) continue;
    if (is_modest(SplatOf(graph, x[side]))) return Thinning{x[1 - side]};
    const Node& factor = graph[IsView(graph[x[side]]) ? graph[x[side]].operands[0] : x[side]];
    if (factor.Is(kCast) && graph[factor.operands[0]].type.dtype == kBool)
      return Thinning{x[1 - side], x[side]};
  }
  return std::nullopt;
}

// Whether the node has its operand's values, for a dot of this type.
bool KeepsWeights(const Graph& graph, const Node& node, DType dtype) {
  return KeepsRows(graph, node) ||
         (node.Is(kCast) && (node.type.dtype == dtype || node.type.dtype == ComputeType(dtype)));
}

std::optional<Attention> MatchWeights(const Graph& graph, NodeId id, DType dtype) {
  // A select that gives zeros in place of some weights, and the side on which they are.
  const Node* guard = nullptr;
  int zeros = 0;
  size_t readers = 1;
  for (int step = 0; step < kMaxSteps && IsPrivate(graph, id, std::exchange(readers, 1)); ++step) {
    const Node& node = graph[id];
    if (node.Is(kSelect) && guard == nullptr) {
      guard = &node;
      zeros = SplatOf(graph, node.operands[1]) == 0 ? 1 : 2;
      if (SplatOf(graph, node.operands[zeros]) != 0) break;
      id = node.operands[3 - zeros];
      if (graph[node.operands[0]].Is(kIsNan)) readers = 2;
    } else if (KeepsWeights(graph, node, dtype)) {
      id = node.operands[0];
    } else if (std::optional<Attention> found = AsSoftmax(graph, id)) {
      const Type& scores = graph[found->scores].type;
      if (ComputeType(scores.dtype) != ComputeType(dtype)) break;
      if (guard == nullptr) return found;
      const Node& test = graph[guard->operands[0]];
      const bool if_nan = test.Is(kIsNan) && zeros == 1 && test.operands[0] == guard->operands[2];
      if (!if_nan &&
          (guard->type.shape != scores.shape ||
           TestsMaskedRow(graph, guard->operands[0], found->scores) != std::optional(zeros == 1)))
        break;
      found->zeros = if_nan ? ZeroRows::kNan : ZeroRows::kMasked;
      return found;
    } else {
      break;
    }
  }
  return std::nullopt;
}

bool AnyReads(const Graph& graph, std::vector<NodeId> pending, NodeId source) {
  absl::flat_hash_set<NodeId> seen;
  while (!pending.empty() && pending.back() != source) {
    const NodeId id = pending.back();
    pending.pop_back();
    if (id > source && seen.insert(id).second)
      pending.insert(pending.end(), graph[id].operands.begin(), graph[id].operands.end());
  }
  return !pending.empty();
}

std::optional<Attention> MatchAttention(const Graph& graph, const Node& dot) {
  std::vector<NodeId> masks;
  NodeId id = dot.operands[0];
  for (int step = 0; step < kMaxSteps && IsFloat(dot.type.dtype) && IsPrivate(graph, id); ++step) {
    if (std::optional<Attention> found = MatchWeights(graph, id, dot.type.dtype)) {
      found->weights = id;
      return AnyReads(graph, masks, Unwidened(graph, found->scores)) ? std::nullopt : found;
    }
    const Node& node = graph[id];
    const std::optional<Thinning> next = KeepsWeights(graph, node, dot.type.dtype)
                                             ? Thinning{node.operands[0]}
                                             : AsThinning(graph, node);
    if (!next) break;
    if (next->mask) masks.push_back(*next->mask);
    id = next->weights;
  }
  return std::nullopt;
}

// Whether a scale of `id` is part of the op that sums it, as Gemm's alpha is.
bool MovesUnroundedSum(const Graph& graph, NodeId id) {
  for (int step = 0; step < kMaxSteps && IsView(graph[id]); ++step) id = graph[id].operands[0];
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
    if (IsView(node)) {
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

NodeId WideScores(const Attention& attention, Rewriter& r) {
  const NodeId scores = r.CopyOf(attention.scores);
  return IsNarrowFloat(r[scores].type.dtype) ? r.Cast(scores, kF32) : scores;
}

NodeId Statistic(NodeId scores, int field, Rewriter& r) {
  return r.Add(op::Reduce{Combiner::kMaxAndExpSum, {r[scores].type.rank() - 1}, field}, {scores});
}

// Of this type.
NodeId AttentionWeights(const Attention& attention, const Type& type, Rewriter& r) {
  const NodeId scores = WideScores(attention, r);
  const auto& [wide, shape] = r[scores].type;
  op::View spread = op::View::Whole({shape.begin(), shape.end() - 1});
  spread.axes.push_back({shape.back()});
  const NodeId maximum = r.Add(spread, {Statistic(scores, 0, r)});
  const NodeId sum = r.Add(spread, {Statistic(scores, 1, r)});
  NodeId weights = r.Map(kDiv, {r.Map(kExp, {r.Map(kSub, {scores, maximum})}), sum});
  if (attention.zeros != ZeroRows::kNone) {
    const NodeId is_empty = attention.zeros == ZeroRows::kNan
                                ? r.Map(kIsNan, {sum})
                                : r.Map(kEqual, {maximum, r.Splat(Scalar::Lowest(wide), shape)});
    weights = r.Map(kSelect, {is_empty, r.Splat(Scalar::FromInt(wide, 0), shape), weights});
  }
  return r.Reshape(wide == type.dtype ? weights : r.Cast(weights, type.dtype), type.shape);
}

}  // namespace

std::optional<FoundSoftmax> SoftmaxBefore(const Graph& graph, NodeId dot) {
  if (!graph[dot].Is<op::Dot>() || graph[dot].type.shape.back().range().max > kWidestHead)
    return std::nullopt;
  FoundSoftmax found;
  std::vector<NodeId>& path = found.path = {graph[dot].operands[0]};
  while (path.size() < size_t{2} * kMaxSteps) {
    const Node& node = graph[path.back()];
    const std::optional<Thinning> next =
        IsView(node) || node.Is(kCast) ? Thinning{node.operands[0]} : AsThinning(graph, node);
    if (!next) break;
    if (next->mask) found.masks.push_back(*next->mask);
    path.push_back(next->weights);
  }
  for (ScalarOp op : {kDiv, kExp, kSub}) {
    if (!graph[path.back()].Is(op)) return std::nullopt;
    path.push_back(graph[path.back()].operands[0]);
  }
  found.scores = path.back();
  path.pop_back();
  const Axes axes = {graph[found.scores].type.rank() - 1};
  for (int field : {0, 1}) {
    const NodeId spread = graph[path.end()[field == 0 ? -1 : -3]].operands[1];
    const std::optional<RowValue> value = TraceRowValue(graph, spread, found.scores, axes);
    if (!value || value->mean || value->rounding ||
        graph[value->reduction].operands[0] != found.scores ||
        graph[value->reduction].op != Op(op::Reduce{Combiner::kMaxAndExpSum, axes, field}))
      return std::nullopt;
    found.statistics[field] = value->reduction;
  }
  // The guard of empty rows is part of the softmax, and tests one of the statistics.
  std::erase_if(found.masks, [&](NodeId mask) {
    return std::ranges::any_of(graph[mask].operands, [&](NodeId x) {
      return x == graph[path.end()[-1]].operands[1] || x == graph[path.end()[-3]].operands[1];
    });
  });
  std::vector<NodeId>& nodes = found.nodes = {path[0]};
  for (size_t next = 0; next < nodes.size(); ++next) {
    const Node& node = graph[nodes[next]];
    const bool belongs = node.Is<op::Map>() || IsView(node) ||
                         (node.Is<op::Reduce>() && node.operands[0] == found.scores);
    if (!belongs || nodes.size() > kMostScoreOps) return std::nullopt;
    for (NodeId x : node.operands) {
      if (x != found.scores && std::isnan(SplatOf(graph, x)) && std::ranges::count(nodes, x) == 0 &&
          std::ranges::count(found.masks, x) == 0)
        nodes.push_back(x);
    }
  }
  const auto is_inside = [&](NodeId x) { return x == dot || std::ranges::count(nodes, x) > 0; };
  for (NodeId x : nodes)
    found.is_private &= !graph.IsOutput(x) && std::ranges::all_of(graph.consumers(x), is_inside);
  return found;
}

std::vector<bool> AttendingNodes(const Graph& graph) {
  std::vector<bool> attending(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const std::optional<FoundSoftmax> softmax = SoftmaxBefore(graph, id);
    if (!softmax) continue;
    attending[id] = true;
    for (NodeId part : softmax->nodes) attending[part] = true;
    if (const auto scores = DotBehindScores(graph, softmax->scores)) attending[*scores] = true;
  }
  return attending;
}

Graph FindAttention(const Graph& graph, absl::FunctionRef<bool(int64_t columns)> fuses) {
  // By its weights, and by those of its reductions that keep their types.
  absl::flat_hash_map<NodeId, Attention> found;
  absl::flat_hash_set<NodeId> attending;
  // By the place for their scales.
  absl::flat_hash_map<NodeId, NodeId> score_dots;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!graph[id].Is<op::Dot>() || !fuses(graph[id].type.shape.back().range().max)) continue;
    const std::optional<Attention> attention = MatchAttention(graph, graph[id]);
    if (!attention) continue;
    found[attention->weights] = *attention;
    attending.insert(id);
    for (NodeId reduction : {attention->maximum, attention->sum}) {
      if (!IsNarrowFloat(graph[reduction].type.dtype) && attention->scores < reduction)
        found[reduction] = *attention;
    }
    const std::optional<NodeId> dot = DotBehindScores(graph, attention->scores);
    if (const auto place = dot ? PlaceForScales(graph, *dot) : std::nullopt)
      score_dots[*place] = *dot;
  }
  if (found.empty()) return graph;
  return ReplaceNodes(graph, [&](NodeId id, Rewriter& r) {
    const Node& node = graph[id];
    if (const auto dot = score_dots.find(id);
        dot != score_dots.end() && !attending.contains(dot->second))
      return WithScalesBehind(graph, graph[dot->second], node, r);
    if (!found.contains(id)) return kKeep;
    const Attention& attention = found.at(id);
    r.SetName(graph[attention.quotient].name);
    if (node.Is<op::Reduce>())
      return Statistic(WideScores(attention, r), id == attention.sum ? 1 : 0, r);
    return AttentionWeights(attention, node.type, r);
  });
}

}  // namespace cinn_like
