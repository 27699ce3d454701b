#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <map>
#include <optional>

#include "hlir/expr_sizes.h"
#include "hlir/model_notes.h"
#include "hlir/ops.h"
#include "passes/graph/passes.h"
#include "passes/graph/rebuild.h"
#include "passes/graph/rules.h"
#include "passes/graph/strides.h"
#include "passes/graph/weights.h"

namespace cinn_like {
namespace {

constexpr int64_t kBlock = 32;
constexpr int64_t kSmallestMatrix = 4096;

// As [n, blocks, kBlock] and [n, blocks, 1].
struct BlocksOfWeights {
  Tensor steps;
  Tensor scales;
};

// A block's greatest magnitude is its lowest step for 4 bits, which uses all sixteen. Its scale is
// then an eighth of a weight, which their own type holds exactly unless it is subnormal.
std::optional<BlocksOfWeights> InBlocks(const Tensor& weights, DType own, int bits) {
  const DType scales = bits == 4 ? own : kF32;
  const int64_t n = weights.shape()[0];
  const int64_t count = weights.shape()[1] / kBlock;
  BlocksOfWeights blocks{Tensor(kI8, {n, count, kBlock}), Tensor(scales, {n, count, 1})};
  const float lowest = bits == 4 ? -8 : -127;
  const float highest = bits == 4 ? 7 : 127;
  for (int64_t block = 0; block < n * count; ++block) {
    std::array<float, kBlock> x{};
    std::memcpy(x.data(), weights.data() + block * sizeof(x), sizeof(x));
    if (!std::ranges::all_of(x, [](float each) { return std::isfinite(each); }))
      return std::nullopt;
    const float greatest = std::ranges::max(x, {}, [](float each) { return std::abs(each); });
    const Scalar rounded = Scalar::FromDouble(scales, greatest / lowest);
    blocks.scales.Set(block, rounded);
    const auto scale = static_cast<float>(rounded.ToDouble());
    for (int64_t i = 0; i < kBlock && scale != 0; ++i)
      blocks.steps.data()[block * kBlock + i] =
          static_cast<char>(std::lrint(std::clamp(x[i] / scale, lowest, highest)));
  }
  return blocks;
}

// The one matrix of constants that a right operand has, transposed and as float32.
std::optional<Tensor> ColumnsOf(NodeId id, Rewriter& r) {
  const Strides strides = StridesOf(id, r);
  const Shape& shape = strides.type.shape;
  const int rank = strides.type.rank();
  const Expr k = shape[rank - 2];
  if (!ProvablyDivisible(k, kBlock) || !ProvablyAtMost(kSmallestMatrix, k * shape.back()) ||
      std::any_of(strides.steps.begin(), strides.steps.end() - 2,
                  [](const auto& step) { return step != Expr(0); }))
    return std::nullopt;
  const op::View first{{{shape.back(), rank - 1, 1}, {k, rank - 2, 1}}, Shape(rank, 0)};
  return ValueOfWeight(r.Cast(r.Add(first, {id}), kF32), r);
}

}  // namespace

Graph QuantizeWeights(const Graph& graph, int bits) {
  const std::vector<bool> constant = FromConstants(graph);
  std::map<NodeId, BlocksOfWeights> quantized;
  ReplaceAndComposeViews(graph, [&](NodeId id, Rewriter& r) {
    const Node& node = graph[id];
    if (!node.Is<op::Dot>() || !IsFloat(node.type.dtype) || node.type.dtype == kF64 ||
        node.As<op::Dot>()->packing != op::Dot::kUnpacked || !constant[node.operands[1]])
      return kKeep;
    const std::optional<Tensor> columns = ColumnsOf(r.CopyOf(node.operands[1]), r);
    if (auto blocks =
            columns ? InBlocks(*columns, graph[node.operands[1]].type.dtype, bits) : std::nullopt)
      quantized.emplace(id, *std::move(blocks));
    return kKeep;
  });

  Rebuild rebuild(graph);
  Builder& b = rebuild.builder();
  for (NodeId id = 0; id < graph.size(); ++id) {
    std::vector<Value> x = rebuild.OperandsOf(id);
    if (const auto found = quantized.find(id); found != quantized.end()) {
      const auto [dtype, shape] = x[1].type();
      const Value blocks =
          Cast(b.Constant(found->second.steps), kF32) * Widened(b.Constant(found->second.scales));
      x[1] = BroadcastTo(
          Transpose(Converted(Reshape(blocks, {shape.back(), shape.end()[-2]}), dtype), {1, 0}),
          shape);
      // A convolution's windows would have to be stored for that.
      const bool has_windows =
          Typical(graph[BeneathViews(graph, graph[id].operands[0])].type.elements()) <
          Typical(x[0].type().elements());
      if (dtype == kF32 && !has_windows) x[0] = RoundedInBlocks(x[0], kBlock);
    }
    rebuild.Replace(id, b.Add(graph[id].op, x));
  }
  Graph result = WithoutDeadNodes(rebuild.Finish());
  ModelNotes notes = graph.notes();
  if (quantized.empty())
    notes.warnings.emplace_back(
        "--precision found no constant weights to quantise. If they are inputs, give them with "
        "--weights");
  result.SetNotes(std::move(notes));
  return result;
}

}  // namespace cinn_like
