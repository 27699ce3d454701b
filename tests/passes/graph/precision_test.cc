#include "passes/graph/passes.h"

#include <limits>

#include "tests/passes/graph/graph_matchers.h"

namespace cinn_like {
namespace {

class PrecisionTest : public testing::TestWithParam<DType> {
 protected:
  static Graph Converted(Value y) {
    const Graph before = GraphOf({y});
    const Graph after = ConvertPrecision(before, GetParam());
    for (size_t i = 0; i < before.inputs().size(); ++i)
      EXPECT_EQ(after[after.inputs()[i]].op, before[before.inputs()[i]].op);
    EXPECT_EQ(after[after.outputs()[0].node].type, y.type());
    EXPECT_TRUE(CloseResults(before, after, GetParam() == kF16 ? 4e-3 : 3e-2));
    return Simplify(after, Numerics::kDefault);
  }
  static std::vector<DType> TypesOf(const Graph& graph, absl::string_view name) {
    std::vector<DType> types;
    for (const Node& node : graph.nodes()) {
      if (OpName(node.op) == name) types.push_back(node.type.dtype);
    }
    return types;
  }
  Value Table(std::vector<int64_t> shape) { return RandomConstant(b, kF32, std::move(shape)); }

  Builder b;
  const Value x = b.Input("x", kF32, {6, 64});
  const DType narrow = GetParam();
};

TEST_P(PrecisionTest, DotsBiasesAndResidualsNarrowButNormsDoNot) {
  const Value y = LayerNorm(x, {1}, 1e-12, Table({64}), Table({64}));
  const Graph graph = Converted(RmsNorm(MatMul(y, Table({64, 64})) + Table({64}) + y, {1}, 1e-6));
  EXPECT_THAT(TypesOf(graph, "dot"), testing::ElementsAre(narrow));
  EXPECT_THAT(TypesOf(graph, "add"), testing::ElementsAre(kF32, kF32, narrow, narrow, kF32));
  EXPECT_THAT(TypesOf(graph, "reduce_sum"), testing::ElementsAre(kF32, kF32, kF32));
  EXPECT_THAT(TypesOf(graph, "mul"), testing::Each(kF32));
}

TEST_P(PrecisionTest, ATiedEmbeddingIsConvertedOnce) {
  const Value table = Table({50, 64});
  const Value embedded = Gather(table, Cast(b.Input("i", kBool, {6}), kI64), 0);
  EXPECT_THAT(TypesOf(Converted(MatMul(embedded, Transpose(table, {1, 0}))), "constant"),
              testing::ElementsAre(narrow));
}

TEST_P(PrecisionTest, TheLowestFloatStillMasksWithoutNan) {
  const double lowest = std::numeric_limits<float>::lowest();
  const Value scores = MatMul(x * 0.01, Table({64, 2}));
  const Value hidden = b.Input("hidden", kBool, {6, 1});
  const Value table = b.Constant(Tensor::FromDoubles(kF32, {6, 1}, {0, lowest, 0, 0, lowest, 0}));
  for (Value masked : {Select(hidden, ScalarLike(x, lowest), scores),
                       scores + Cast(hidden, kF32) * lowest, scores + table}) {
    const Graph graph = Converted(MatMul(Softmax(masked, 1), Table({2, 8})));
    EXPECT_THAT(TypesOf(graph, "dot"), testing::ElementsAre(narrow, narrow));
    EXPECT_THAT(TypesOf(graph, "exp"), testing::ElementsAre(kF32));
  }
}

TEST_P(PrecisionTest, WeightsThatDoNotFitKeepTheirDotWide) {
  Tensor huge(kF32, {64, 2});
  huge.Set(5, Scalar::FromDouble(kF32, std::numeric_limits<float>::max()));
  EXPECT_THAT(TypesOf(Converted(MatMul(x * 1e-3, b.Constant(huge))), "dot"),
              testing::ElementsAre(kF32));
}

TEST_P(PrecisionTest, WeightsThatWouldBeFlushedKeepTheirDotWide) {
  const auto weights = [&](bool (*is_tiny)(int64_t position)) {
    Tensor values(kF32, {64, 4});
    for (int64_t i = 0; i < values.size(); ++i)
      values.Set(i, Scalar::FromDouble(kF32, (i % 7 - 2.5) * (is_tiny(i) ? 1e-9 : 0.1)));
    return b.Constant(values);
  };
  const auto type_of_dot = [&](Value w) { return TypesOf(Converted(MatMul(x, w)), "dot").at(0); };
  // bfloat16 has the range of float32.
  const DType kept = narrow == kF16 ? kF32 : narrow;
  EXPECT_EQ(type_of_dot(weights([](int64_t) { return true; })), kept);
  EXPECT_EQ(type_of_dot(weights([](int64_t i) { return i % 4 == 2; })), kept);
  EXPECT_EQ(type_of_dot(weights([](int64_t i) { return i / 4 == 9; })), kept);
  EXPECT_EQ(type_of_dot(Table({64, 4}) * 1e-3 * 1e-3 * 1e-3), kept);
  EXPECT_EQ(type_of_dot(Cast(RandomConstant(b, kI8, {64, 4}), kF32) * 1e-10), kept);
  EXPECT_EQ(type_of_dot(weights([](int64_t i) { return i % 3 == 0; })), narrow);
}

TEST_P(PrecisionTest, WhatNoDotReadsOrGivesIsUnchanged) {
  const Value angles = Cast(b.Iota(64, 5000), kF32) * Table({64});
  const Graph before = GraphOf({Softmax(x * Map(ScalarOp::kCos, {angles}), 1)});
  EXPECT_TRUE(SameResults(before, ConvertPrecision(before, narrow), RandomInputs(before),
                          Numerics::kStrict));
}

TEST_P(PrecisionTest, RotaryAnglesKeepTheirDigits) {
  const Value positions = Reshape(Cast(b.Iota(6, 5000), kF32), {6, 1});
  const Value turned = x * Map(ScalarOp::kCos, {MatMul(positions, Table({1, 64}))});
  EXPECT_THAT(TypesOf(Converted(MatMul(turned, Table({64, 8}))), "dot"),
              testing::ElementsAre(narrow));
}

TEST_P(PrecisionTest, QuantisedWeightsStayQuantised) {
  const Value w = Cast(RandomConstant(b, kI8, {64, 64}), kF32) * Table({64});
  EXPECT_THAT(TypesOf(Converted(MatMul(x, w)), "constant"),
              testing::UnorderedElementsAre(kI8, kF32));
}

// Weights take a loop of their own.
TEST_P(PrecisionTest, ATensorIsRoundedAsItsElementsAre) {
  Tensor all(kF32, {3 << 19});
  for (int64_t i = 0; i < all.size(); ++i)
    all.Set(i, Scalar::FromBits(kF32, (i / 3 << 13) + (i % 2 << 12) + i % 3 - 1));
  const Tensor got =
      Evaluate(GraphOf({Cast(b.Constant(all), narrow)}), RandomInputs(b.graph())).value()[0].tensor;
  int64_t wrong = 0;
  for (int64_t i = 0; i < all.size(); ++i) wrong += got.Get(i) == all.Get(i).CastTo(narrow) ? 0 : 1;
  EXPECT_EQ(wrong, 0);
}

INSTANTIATE_TEST_SUITE_P(Types, PrecisionTest, testing::Values(kF16, kBF16));

}  // namespace
}  // namespace cinn_like
