#include <optional>
#include <utility>
#include <vector>

#include "passes/graph/find_attention.h"
#include "passes/graph/positions.h"
#include "passes/graph/row_values.h"

namespace cinn_like {
namespace {

using enum ScalarOp;

bool IsLowestFinite(std::optional<Scalar> value) {
  return value && IsFloat(value->type()) && *value == LowestFinite(value->type());
}

// `id` with its mask hardened, if that provably leaves the element at `index` alone; else kKeep.
// `is_bias` says that `id` is added to the product, rather than holding it.
NodeId Hardened(NodeId id, const Shape& index, bool is_bias, int depth, Rewriter& r) {
  const Node& node = r[id];
  std::vector<NodeId> x = node.operands;
  if (depth == kMaxSteps) return kKeep;
  if (IsView(node)) {
    x[0] = Hardened(x[0], OperandIndex(node, r[x[0]].type.shape, index), is_bias, depth + 1, r);
  } else if (node.Is(kCast) && IsNarrowFloat(r[x[0]].type.dtype) &&
             (node.type.dtype == kF32 || node.type.dtype == r[x[0]].type.dtype)) {
    x[0] = Hardened(x[0], index, is_bias, depth + 1, r);
  } else if (node.Is(kAdd) && !is_bias && (IsProduct(x[0], r) || IsProduct(x[1], r))) {
    NodeId& bias = x[IsProduct(x[0], r) ? 1 : 0];
    bias = Hardened(bias, index, /*is_bias=*/true, depth + 1, r);
  } else if (node.Is(kSelect)) {
    const int hidden = IsLowestFinite(r.SplatValue(x[1])) ? 1 : 2;
    const std::optional<Scalar> seen = r.SplatValue(x[3 - hidden]);
    const bool is_mask = IsLowestFinite(r.SplatValue(x[hidden])) &&
                         (is_bias ? seen && seen->ToDouble() == 0 : IsProduct(x[3 - hidden], r));
    if (!is_mask || ElementAt(r[x[0]], index, r) != Expr(hidden == 2 ? 1 : 0)) return kKeep;
    x[hidden] = r.Splat(Scalar::Lowest(node.type.dtype), node.type.shape);
  } else {
    return kKeep;
  }
  return r.Add(node.op, std::move(x));
}

NodeId HardenedScores(NodeId scores, Rewriter& r) {
  const Shape& shape = r[scores].type.shape;
  Shape index = AnyIndex(shape);
  const bool has_own_key = shape.size() > 1 && ProvablyAtMost(shape.end()[-2], shape.back());
  for (Expr key : {Expr(0), has_own_key ? index.end()[-2] : 0}) {
    index.back() = key;
    if (const NodeId hardened = Hardened(scores, index, /*is_bias=*/false, 0, r); hardened != kKeep)
      return hardened;
  }
  return kKeep;
}

}  // namespace

bool IsProduct(NodeId id, const Rewriter& r) {
  for (int step = 0; step < kMaxSteps && !r[id].Is<op::Dot>(); ++step) {
    const Node& node = r[id];
    const bool swapped = node.Is(kMul) && r.SplatValue(node.operands[0]);
    const bool scales =
        swapped || ((node.Is(kMul) || node.Is(kDiv)) && r.SplatValue(node.operands[1]));
    if (!scales && !IsView(node) && !node.Is(kCast)) break;
    id = node.operands[swapped ? 1 : 0];
  }
  return r[id].Is<op::Dot>();
}

// Only the dot and the statistics change. Other readers of the softmax would show the difference.
Graph HardenMasks(const Graph& graph) {
  absl::flat_hash_map<NodeId, FoundSoftmax> softmaxes;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const std::optional<FoundSoftmax> softmax = SoftmaxBefore(graph, id);
    if (!softmax) continue;
    for (NodeId reader : {id, softmax->statistics[0], softmax->statistics[1]})
      softmaxes[reader] = *softmax;
  }
  if (softmaxes.empty()) return graph;
  return ReplaceNodes(graph, [&](NodeId id, Rewriter& r) {
    const auto found = softmaxes.find(id);
    if (found == softmaxes.end()) return kKeep;
    r.SetName(graph[found->second.scores].name);
    NodeId hardened = HardenedScores(r.CopyOf(found->second.scores), r);
    std::vector<NodeId> readers =
        graph[id].Is<op::Dot>() ? found->second.path : std::vector<NodeId>();
    NodeId replaced = found->second.scores;
    for (readers.insert(readers.begin(), id); !readers.empty(); readers.pop_back()) {
      const Node& node = graph[readers.back()];
      std::vector<NodeId> operands = r.OperandsOf(node);
      operands[std::ranges::find(node.operands, replaced) - node.operands.begin()] = hardened;
      replaced = readers.back();
      r.SetName(node.name);
      hardened = r.Add(node.op, std::move(operands));
    }
    return hardened;
  });
}

}  // namespace cinn_like
