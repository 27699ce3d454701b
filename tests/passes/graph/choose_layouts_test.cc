#include "passes/graph/passes.h"

#include "hlir/window_ops.h"
#include "tests/passes/graph/graph_matchers.h"

namespace cinn_like {
namespace {

using enum Numerics;

// The parameter is the batch size. Simplify gives a batch of one forms of its own.
class ChooseLayoutsTest : public testing::TestWithParam<Expr> {
 protected:
  static Graph Arranged(Value y) {
    const Graph before = GraphOf({y});
    Graph after = LayOutWeights(ArrangeWindows(SinkTransposes(Simplify(before, kStrict))), kStrict);
    if (GetParam().is_constant()) {
      EXPECT_TRUE(SameResults(before, after, RandomInputs(before), kStrict));
    }
    return after;
  }
  static std::vector<Expr> CopiedChannels(const Graph& graph) {
    std::vector<Expr> channels;
    for (const Node& node : graph.nodes()) {
      if (node.Is(ScalarOp::kCopy)) channels.push_back(node.type.shape.back());
    }
    return channels;
  }
  static Window Square(int64_t size, int64_t stride, int64_t padding) {
    const WindowAxis axis{.size = size, .stride = stride, .before = padding, .after = padding};
    return {axis, axis};
  }

  Value Image(int64_t channels, DType dtype = kF16) {
    return b.Input(absl::StrCat("x", b.graph().size()), dtype, {GetParam(), channels, 8, 16});
  }
  Value Convolve(Value x, int64_t size = 3, int64_t stride = 1, int64_t padding = 1,
                 int64_t groups = 1) {
    const Value w = RandomConstant(b, x.dtype(), {8, x.shape()[1].value() / groups, size, size});
    return Convolution(x, w * 0.0625, {}, Square(size, stride, padding), groups);
  }

  Builder b;
};

TEST_P(ChooseLayoutsTest, OnlyTheInputIsEverTransposed) {
  const Value first =
      MaxPool(Relu(Convolve(Image(8)) * RandomConstant(b, kF16, {8, 1, 1})), Square(3, 2, 1));
  const Value block = Relu(Convolve(Relu(Convolve(first))) + Convolve(first, 1, 1, 0));
  const Value gated = block * Sigmoid(ReduceMean(block, {2, 3}, kKeepDims));
  const Value padded =
      Pad(Concat({gated, Slice(first, 1, 0, 8)}, 1), 3, 1, 2, ScalarLike(gated, 0));
  const Value normalized = LayerNorm(Convolve(padded, 3, 2, 0), {1}, 1e-5);
  EXPECT_THAT(
      CopiedChannels(Arranged(Convolve(Tanh(Convolve(normalized, 3, 1, 1, 8)), 3, 1, 1, 2))),
      testing::ElementsAre(8));
}

TEST_P(ChooseLayoutsTest, FewChannelsArePaddedForTensorCores) {
  EXPECT_THAT(CopiedChannels(Arranged(Convolve(Image(3), 7, 2, 3))), testing::ElementsAre(4));
  EXPECT_THAT(CopiedChannels(Arranged(Convolve(Image(5), 3, 1, 0))), testing::ElementsAre(8));
  EXPECT_THAT(CopiedChannels(Arranged(Convolve(Image(12)))), testing::ElementsAre(12));
  EXPECT_THAT(CopiedChannels(Arranged(Convolve(Image(3, kF32)))), testing::ElementsAre(3));
  EXPECT_THAT(CopiedChannels(Arranged(Convolve(Image(6), 3, 1, 1, 2))), testing::ElementsAre(6));
  EXPECT_THAT(CopiedChannels(Arranged(Convolve(Image(1)))), testing::IsEmpty());
}

TEST_P(ChooseLayoutsTest, WidePatchesAreReadWhereTheyLie) {
  EXPECT_THAT(CopiedChannels(Arranged(Convolve(Image(3), 8, 8, 0))), testing::IsEmpty());
  EXPECT_THAT(CopiedChannels(Arranged(Convolve(Image(3), 8, 4, 0))), testing::ElementsAre(4));
}

TEST_P(ChooseLayoutsTest, TransposesThatCancelThroughAReshapeStayCancelled) {
  const Value tokens = Transpose(Reshape(Convolve(Image(8)), {GetParam(), 8, 128}), {0, 2, 1});
  const Graph graph = Arranged(Exp(tokens));
  const auto power =
      std::ranges::find_if(graph.nodes(), [](const Node& node) { return node.Is(ScalarOp::kExp); });
  EXPECT_EQ(power->type.shape.back(), Expr(8));
}

TEST_P(ChooseLayoutsTest, EveryReductionKeepsItsResult) {
  const Value y = Convolve(Image(8));
  for (const std::vector<int64_t>& axes :
       {std::vector<int64_t>{1}, {2}, {0, 3}, {1, 2}, {2, 3}, {1, 2, 3}}) {
    for (Combiner combiner : {Combiner::kMax, Combiner::kArgMax}) {
      const Value result = Reduce(combiner, y, axes);
      const Graph graph = Arranged(result);
      EXPECT_EQ(graph[graph.outputs()[0].node].type, result.type());
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Batches, ChooseLayoutsTest,
                         testing::Values(Expr(1), Expr(2), Expr::Symbol("batch", {0, 1024}, 1, 8)));

}  // namespace
}  // namespace cinn_like
