#include <algorithm>
#include <bit>
#include <cmath>

#include "absl/container/flat_hash_map.h"
#include "hlir/expr_sizes.h"
#include "hlir/index_ops.h"
#include "hlir/ops.h"
#include "passes/graph/passes.h"
#include "passes/graph/rebuild.h"

namespace cinn_like {
namespace {

using enum ScalarOp;

// A piece is at least a few vectors long, and the chosen ones are at most this share of the row.
constexpr int64_t kShortestPiece = 16;
constexpr int64_t kLeastNarrowing = 8;
// One block sorts a row this short in its shared memory.
constexpr int64_t kLongestInOneBlock = 4096;

// The length at which the two sorts have about as many keys each.
int64_t PieceFor(int64_t count, Expr length) {
  const auto even = static_cast<uint64_t>(
      std::sqrt(static_cast<double>(Typical(length)) / static_cast<double>(count)));
  return std::max(static_cast<int64_t>(std::bit_ceil(even)), kShortestPiece);
}

// Takes some elements of each row of a node. It takes those of a map's operands instead and repeats
// the map, so that the keys of the whole row need not be stored.
class Candidates {
 public:
  Candidates(const Graph& graph, const Rebuild& rebuild, Value positions)
      : graph_(graph), rebuild_(rebuild), positions_(positions) {}

  Value Of(NodeId id) {
    if (const auto found = taken_.find(id); found != taken_.end()) return found->second;
    const Value value = Take(id);
    return taken_.emplace(id, value).first->second;
  }

 private:
  static constexpr int kMostRepeatedMaps = 64;

  Value Take(NodeId id) {
    const Node& node = graph_[id];
    const Value whole = rebuild_.CopyOf(id);
    const auto* view = node.As<op::View>();
    if (view != nullptr && view->axes.back().step == 0)
      return BroadcastTo(Slice(whole, -1, 0, 1), positions_.shape());
    // A gather could round what the map itself gets unrounded.
    const auto may_round = [&](NodeId operand) {
      return graph_[BeneathViews(graph_, operand)].IsUnroundedSum();
    };
    if (!node.Is<op::Map>() || IsNarrowFloat(node.type.dtype) ||
        std::ranges::any_of(node.operands, may_round) || ++maps_ > kMostRepeatedMaps)
      return GatherClamped(whole, positions_, positions_.rank() - 1);
    std::vector<Value> operands;
    operands.reserve(node.operands.size());
    for (NodeId operand : node.operands) operands.push_back(Of(operand));
    return whole.builder().Add(node.op, operands);
  }

  const Graph& graph_;
  const Rebuild& rebuild_;
  const Value positions_;
  absl::flat_hash_map<NodeId, Value> taken_;
  int maps_ = 0;
};

Value FromBestPieces(const Graph& graph, NodeId id, Rebuild& rebuild) {
  const op::Sort& sort = *graph[id].As<op::Sort>();
  const Value keys = rebuild.OperandsOf(id)[0];
  Builder& b = keys.builder();
  const Expr length = keys.shape().back();
  const int64_t piece = PieceFor(sort.count.value(), length);
  // An open row may turn out to have fewer pieces than results.
  const Expr pieces = Max(CeilDiv(length, piece), sort.count);
  const auto with_axes = [&](Value x, const Shape& last) {
    Shape shape = keys.shape();
    shape.pop_back();
    shape.insert(shape.end(), last.begin(), last.end());
    return Reshape(x, shape);
  };
  const Value greatest = b.Constant(Tensor::FromScalar(Scalar::Highest(kU64)));
  const Value padded =
      with_axes(Pad(keys, -1, 0, pieces * piece - length, greatest), {pieces, piece});

  // A piece's number takes the place of the bits that are in order already.
  const Value low_bits = b.Constant(kU64, std::ldexp(1.0, sort.rank_place) - 1);
  const Value ranks = Map(kAnd, {Reduce(Combiner::kMin, padded, {-1}), Map(kNot, {low_bits})});
  const Value best =
      b.Add(op::Sort{sort.axis, sort.count}, {Map(kOr, {ranks, Cast(b.Iota(pieces), kU64)})});
  const Value firsts =
      with_axes(Cast(Map(kAnd, {best, low_bits}), kI64), {sort.count, 1}) * b.Extent(piece);
  const Value positions = with_axes(firsts + b.Iota(piece), {sort.count * piece});
  const Value candidates = Candidates(graph, rebuild, positions).Of(graph[id].operands[0]);
  return b.Add(op::Sort{sort.axis, sort.count},
               {Select(Less(positions, b.Extent(length)), candidates, greatest)});
}

bool IsWorthNarrowing(const Graph& graph, const Node& node) {
  const auto* sort = node.As<op::Sort>();
  return sort != nullptr && sort->rank_place > 0 && sort->axis == node.type.rank() - 1 &&
         TakesFewOfMany(sort->count, graph[node.operands[0]].type.shape.back());
}

}  // namespace

bool TakesFewOfMany(Expr count, Expr length) {
  return count.is_constant() && count.value() > op::Sort::kMostInRegisters &&
         Typical(length) > kLongestInOneBlock && ProvablyAtMost(count, length) &&
         length.range().max <= op::Sort::kLongest &&
         count.value() * PieceFor(count.value(), length) * kLeastNarrowing <= Typical(length);
}

Graph NarrowSorts(const Graph& graph, Numerics numerics) {
  if (std::ranges::none_of(graph.nodes(),
                           [&](const Node& node) { return IsWorthNarrowing(graph, node); }))
    return graph;
  Rebuild rebuild(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (IsWorthNarrowing(graph, graph[id])) {
      rebuild.Replace(id, FromBestPieces(graph, id, rebuild));
    } else {
      rebuild.Copy(id);
    }
  }
  return Simplify(rebuild.Finish(), numerics);
}

}  // namespace cinn_like
