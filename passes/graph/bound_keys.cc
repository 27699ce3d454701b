#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "hlir/expr_sizes.h"
#include "passes/graph/epilogues.h"
#include "passes/graph/find_attention.h"
#include "passes/graph/row_values.h"
#include "passes/graph/rules.h"

namespace cinn_like {
namespace {

using enum ScalarOp;

// With more queries or fewer keys, to look through the mask first costs more than it is likely to
// save.
constexpr int64_t kMostQueries = 16;
constexpr int64_t kFewestKeys = 256;

// What hides some of an attention's scores.
struct Mask {
  // A view that repeats it over heads: a bool, or a float that is added.
  NodeId view;
  // The bool's value where a key is hidden.
  bool hides = true;
  // For a mask that may be finite, the scores before it. If a second one had hidden all the keys
  // that this one shows, every key would have a weight.
  NodeId before = kKeep;
};

std::optional<Mask> MaskOf(const Graph& graph, NodeId scores) {
  const auto repeats = [&](NodeId id) {
    return graph[id].Is<op::View>() && graph[id].As<op::View>()->axes.back().step != 0 &&
           Typical(graph[graph[id].operands[0]].type.elements()) <
               Typical(graph[id].type.elements());
  };
  for (int step = 0; step < kMaxSteps / 2 && graph[scores].Is(kCast); ++step)
    scores = graph[scores].operands[0];
  const Node& node = graph[scores];
  for (int side : {0, 1}) {
    if (node.Is(kSelect) && repeats(node.operands[0]) &&
        SplatOf(graph, node.operands[1 + side]) <= LowestFinite(node.type.dtype).ToDouble())
      return Mask{
          node.operands[0], side == 0,
          std::isinf(SplatOf(graph, node.operands[1 + side])) ? kKeep : node.operands[2 - side]};
    if (node.Is(kAdd) && repeats(node.operands[side]))
      return Mask{node.operands[side], true, node.operands[1 - side]};
  }
  return std::nullopt;
}

// For each node, whether an input's elements decide it.
std::vector<bool> FromInputs(const Graph& graph) {
  std::vector<bool> given(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id)
    given[id] = graph[id].Is<op::Parameter>() ||
                std::ranges::any_of(graph[id].operands, [&](NodeId x) { return given[x]; });
  return given;
}

// Whether, for one query, the mask compares the keys' positions with a number. A kernel reads the
// bound off that, and if it hides the first keys there is none.
bool ComparesPositions(const Graph& graph, const Mask& mask) {
  const Node& test = graph[BeneathViews(graph, mask.view)];
  return graph[mask.view].type.shape.end()[-2] == 1 && (test.Is(kLess) || test.Is(kLessEqual)) &&
         std::ranges::any_of(test.operands, [&](NodeId side) {
           return graph[BeneathViews(graph, side)].Is<op::Iota>();
         });
}

// The last key that any query of a matrix sees, as a view of the scores' shape. A query that sees
// none takes them all, since a mask of the lowest float then gives each a weight.
NodeId LastSeen(const Graph& graph, const Mask& mask, Rewriter& r) {
  op::View once = *graph[mask.view].As<op::View>();
  const Shape scores = graph[mask.view].type.shape;
  op::View spread = op::View::Whole({scores.begin(), scores.end() - 2});
  for (size_t axis = 0; axis < scores.size(); ++axis) {
    if (once.axes[axis].step != 0 || !ProvablyLess(0, scores[axis])) continue;
    once.axes[axis].extent = 1;
    if (axis < spread.axes.size()) spread.axes[axis] = {scores[axis]};
  }
  spread.axes.insert(spread.axes.end(), {{scores.end()[-2]}, {scores.back()}});
  NodeId hidden = r.Add(once, r.OperandsOf(graph[mask.view]));
  const auto [dtype, shape] = r[hidden].type;
  if (dtype != kBool) hidden = r.Map(kLessEqual, {hidden, r.Splat(LowestFinite(dtype), shape)});
  if (!mask.hides) hidden = r.Map(kNot, {hidden});
  const int last = static_cast<int>(shape.size()) - 1;
  const NodeId keys = Spread(r.Add(op::Iota{shape.back(), 0}, {}), shape, last, r);
  const NodeId seen = r.Map(kSelect, {hidden, r.Splat(Scalar::FromInt(kI64, -1), shape), keys});
  // As an unsigned number, -1 is past every key.
  const NodeId of_query = r.Cast(r.Add(op::Reduce{Combiner::kMax, {last}}, {seen}), kU64);
  const NodeId most = r.Splat(Scalar::FromInt(kU64, kMaxElements), r[of_query].type.shape);
  const NodeId of_matrix =
      r.Add(op::Reduce{Combiner::kMax, {last - 1}}, {r.Map(kMin, {of_query, most})});
  return r.Add(spread, {r.Cast(of_matrix, kI64)});
}

}  // namespace

Graph BoundKeys(const Graph& graph) {
  const std::vector<bool> given = FromInputs(graph);
  absl::flat_hash_map<NodeId, Mask> masks;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const std::optional<FoundSoftmax> softmax = SoftmaxBefore(graph, id);
    if (!softmax || !softmax->is_private || !IsPrivate(graph, softmax->scores, /*readers=*/3))
      continue;
    const Shape& shape = graph[softmax->scores].type.shape;
    const std::optional<Mask> mask = MaskOf(graph, softmax->scores);
    if (!mask || !given[mask->view] || shape.size() < 2 || ComparesPositions(graph, *mask))
      continue;
    // Keys of a fixed number, for any number of queries, are a cache.
    const Expr queries = shape.end()[-2];
    const bool are_few =
        Typical(queries) <= kMostQueries || (!queries.is_constant() && shape.back().is_constant());
    if (are_few && Typical(shape.back()) >= kFewestKeys) masks.emplace(softmax->scores, *mask);
  }
  if (masks.empty()) return graph;
  return ReplaceAndComposeViews(graph, [&](NodeId id, Rewriter& r) {
    const auto found = masks.find(id);
    if (found == masks.end() ||
        (found->second.before != kKeep && !IsProduct(r.CopyOf(found->second.before), r)))
      return kKeep;
    const auto& [dtype, shape] = graph[id].type;
    const NodeId keys = Spread(r.Add(op::Iota{shape.back(), 0}, {}), shape, shape.size() - 1, r);
    const NodeId is_past = r.Map(kLess, {LastSeen(graph, found->second, r), keys});
    return r.Map(kSelect, {is_past, r.Splat(Scalar::Lowest(dtype), shape),
                           r.Add(graph[id].op, r.OperandsOf(graph[id]))});
  });
}

}  // namespace cinn_like
