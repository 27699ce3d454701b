#include "passes/graph/passes.h"

#include "passes/graph/rules.h"
#include "tests/passes/graph/graph_matchers.h"

namespace cinn_like {
namespace {

using enum Numerics;
using enum ScalarOp;

class SimplifyTest : public testing::Test {
 protected:
  // The simplified formula of `y`, whose values are checked on the way.
  static std::string Simple(Value y, Numerics numerics = kDefault, double tolerance = 0) {
    const Graph before = GraphOf({y});
    const Graph after = Simplify(before, numerics);
    EXPECT_TRUE(SameResults(before, after, RandomInputs(before, true), numerics, tolerance));
    return Formula(after);
  }

  Value Table(DType dtype, std::vector<int64_t> shape) {
    std::mt19937 random(3);
    return b.Constant(RandomTensor(dtype, std::move(shape), random, false));
  }

  static Value Pow(Value base, double power) { return Map(kPow, {base, ScalarLike(base, power)}); }

  Builder b;
  const Value x = b.Input("x", kF32, {4, 6});
  const Value h = b.Input("h", kF16, {4, 6});
  const Value i = b.Input("i", kI32, {4, 6});
  const Value c = b.Input("c", kBool, {4, 6});
};

TEST_F(SimplifyTest, KeepsTheInterfaceAndNamesButNoDeadCode) {
  Log(x);
  b.SetName("layer/exp");
  const Graph graph = Simplify(GraphOf({Exp(h), Exp(h), Map(kCopy, {x})}), kDefault);
  ASSERT_EQ(graph.size(), 5);
  EXPECT_THAT(graph.inputs(), testing::ElementsAre(0, 1, 2, 3));
  EXPECT_EQ(graph.outputs(), (std::vector<Output>{{"y0", 4}, {"y1", 4}, {"y2", 0}}));
  EXPECT_EQ(graph[4].name, "layer/exp");
}

TEST_F(SimplifyTest, MergesOperandsInEitherOrderOnlyWhereTheyCommute) {
  const Value e = Exp(x);
  const Graph graph = Simplify(GraphOf({x + e, e + x, x - e, e - x}), kDefault);
  EXPECT_EQ(CountOps(graph, "add"), 1);
  EXPECT_EQ(CountOps(graph, "sub"), 2);
}

TEST_F(SimplifyTest, MergesConstantsByTheirBits) {
  EXPECT_EQ(CountOps(Simplify(GraphOf({x / 0.0, x / -0.0, x / NAN, x / NAN}), kDefault), "div"), 3);
}

TEST_F(SimplifyTest, FoldsSplatsOnTheirScalar) {
  const Value big = BroadcastTo(b.Constant(kF32, 16), {1 << 20, 1 << 10});
  const Graph graph = Simplify(GraphOf({Reshape(Sqrt(big) + 1, {1 << 30})}), kDefault);
  EXPECT_EQ(Formula(graph), "5");
  EXPECT_EQ(Simple(x + b.Constant(Tensor::FromDoubles(kF32, {6}, std::vector(6, 3.0)))),
            "add(x, 3)");
  EXPECT_EQ(Simple(b.Constant(Tensor::FromDoubles(kF32, {2}, {0.0, -0.0}))), "constant");
}

TEST_F(SimplifyTest, FoldsTablesWithoutGrowingThem) {
  EXPECT_EQ(Simple(Transpose(Table(kF32, {64, 64}), {1, 0}) * 3), "constant");
  EXPECT_EQ(Simple(Exp(Cast(b.Iota(64), kF32) / -8)), "constant");
  EXPECT_EQ(Simple(Exp(BroadcastTo(Table(kF32, {6}), {4, 6}))), "view(constant)");
  EXPECT_EQ(Simple(Cast(Table(kI8, {64, 64}), kF32)), "float32(constant)");
  EXPECT_EQ(Simple(Table(kF32, {64, 1}) * Table(kF32, {64})),
            "mul(view(constant), view(constant))");
  EXPECT_EQ(Simple(b.Iota(5000) * 2), "mul(iota, 2)");
}

TEST_F(SimplifyTest, TransposesALargeMatrixForAMapButNotForADot) {
  const Value square = b.Input("square", kF32, {64, 64});
  const Value turned = Transpose(Table(kF32, {64, 64}), {1, 0});
  EXPECT_EQ(Simple(square + turned), "add(square, constant)");
  EXPECT_EQ(Simple(MatMul(square, turned)), "dot(square, view(constant))");
}

TEST_F(SimplifyTest, AScatterOfNothingKeepsItsData) {
  const Value none = b.Input("none", kF32, {0, 6});
  EXPECT_EQ(Simple(b.Add(op::Scatter{}, {x, b.Iota(0), none})), "x");
}

TEST_F(SimplifyTest, FoldingAddsNoRounding) {
  const Value big = b.Constant(kF16, 60000);
  EXPECT_EQ(Simple(big * 2 / 5), "div(mul(60000, 2), 5)");
  EXPECT_EQ(Simple(big * 2 / 5, kStrict), "inf");
  EXPECT_EQ(Simple(h / Sqrt(b.Constant(kF16, 64))), "mul(h, 0.125)");
}

TEST_F(SimplifyTest, LeavesABadGatherForRunTime) {
  EXPECT_EQ(Simple(Gather(Table(kF32, {3, 2}), b.Constant(kI64, -1), 0)), "constant");
  const Graph bad = GraphOf({Gather(Table(kF32, {3, 2}), b.Constant(kI64, 3), 0)});
  EXPECT_EQ(Formula(Simplify(bad, kDefault)), "gather(constant, 3)");
}

TEST_F(SimplifyTest, RemovesEmptyTensors) {
  const Value none = b.Input("none", kF32, {4, 0});
  EXPECT_EQ(Simple(none), "constant");
  EXPECT_EQ(Simple(ReduceSum(Exp(none), {0})), "constant");
  EXPECT_EQ(Simple(ReduceSum(none, {1})), "0");
  EXPECT_EQ(Simple(ReduceMax(none, {1})), "-inf");
  EXPECT_EQ(Simple(Reduce(Combiner::kProduct, none, {1})), "1");
  EXPECT_EQ(Simple(MatMul(none, Transpose(none, {1, 0}))), "0");
  EXPECT_EQ(Simple(Concat({none, x, none}, 1)), "x");
}

TEST_F(SimplifyTest, ComposesViewsAndReshapes) {
  EXPECT_EQ(Simple(Transpose(Transpose(x, {1, 0}), {1, 0})), "x");
  EXPECT_EQ(Simple(Slice(Slice(x, 1, 5, 6, -1), 1, 1, 3, 2)), "view(x)");
  EXPECT_EQ(Simple(Reshape(Reshape(x, {24}), {4, 6})), "x");
  EXPECT_EQ(Simple(Reshape(Reshape(Reshape(x, {4, 1, 6}), {3, 8}), {3, 8, 1})), "reshape(x)");
  EXPECT_EQ(Simple(BroadcastTo(ReduceSum(x, {1}, kKeepDims), {4, 6})), "view(reduce_sum(x))");
}

TEST_F(SimplifyTest, ReadsThePartOfAConcatThatASliceLiesIn) {
  const Value joined = Concat({x, Exp(x), Abs(x)}, 1);
  EXPECT_EQ(Simple(Slice(joined, 1, 6, 6)), "exp(x)");
  EXPECT_EQ(Simple(Slice(joined, 1, 17, 3, -2)), "view(abs(x))");
  EXPECT_EQ(Simple(Slice(joined, 1, 12, 2, -1)), "view(concat(x, exp(x), abs(x)))");
}

TEST_F(SimplifyTest, MapsBeforeBroadcasting) {
  EXPECT_EQ(Simple(Exp(BroadcastTo(x, {3, 4, 6})) * 3), "view(mul(exp(x), 3))");
}

TEST_F(SimplifyTest, AppliesExactIdentities) {
  for (Value same : {x * 1, ScalarLike(x, 1) * x, x / 1, x + -0.0, x - 0.0, -(-x), Pow(x, 1),
                     Max(x, x), Select(c, x, x), Select(b.Constant(kBool, 0), Exp(x), x)}) {
    EXPECT_EQ(Simple(same, kStrict), "x");
  }
  EXPECT_EQ(Simple(Map(kNot, {Map(kNot, {i + 0})}) / 1), "i");
  EXPECT_EQ(Simple(i * 0 + (i - i)), "0");
  EXPECT_EQ(Simple(x / -4), "mul(x, -0.25)");
  EXPECT_EQ(Simple(Pow(x, 2), kStrict), "mul(x, x)");
  EXPECT_EQ(Simple(Select(Map(kNot, {c}), x, -x)), "select(c, neg(x), x)");
  EXPECT_EQ(Simple(ReduceSum(Reshape(x, {4, 1, 6}), {1})), "x");
}

TEST_F(SimplifyTest, LeavesIdentitiesThatFailForSomeValue) {
  EXPECT_EQ(Simple(x + 0.0), "add(x, 0)");
  EXPECT_EQ(Simple(x - -0.0), "sub(x, -0)");
  EXPECT_EQ(Simple(x * 0), "mul(x, 0)");
  EXPECT_EQ(Simple(x - x), "sub(x, x)");
  EXPECT_EQ(Simple(x / 3), "div(x, 3)");
  EXPECT_EQ(Simple(i / 4), "div(i, 4)");
  EXPECT_THAT(Simple(h / 0x1p-20), testing::StartsWith("div"));
}

TEST_F(SimplifyTest, RoundsDifferentlyOnlyByDefault) {
  EXPECT_EQ(Simple(Pow(x, 3), kDefault, 1e-6), "mul(mul(x, x), x)");
  EXPECT_EQ(Simple(Pow(x, 3), kStrict), "pow(x, 3)");
  EXPECT_EQ(Simple(Map(kFloor, {Pow(x, 3)})), "floor(pow(x, 3))");
}

TEST_F(SimplifyTest, KeepsEveryCastThatRounds) {
  EXPECT_EQ(Simple(Cast(Cast(x, kF16), kF32)), "float32(float16(x))");
  EXPECT_EQ(Simple(Cast(Cast(h, kF32), kF16)), "h");
  EXPECT_EQ(Simple(Cast(Cast(Exp(h), kF32), kF16)), "float16(exp(h))");
  EXPECT_EQ(Simple(Cast(Exp(h), kF16), kStrict), "exp(h)");
  EXPECT_EQ(Simple(Cast(Transpose(h, {1, 0}), kF16)), "view(h)");
  EXPECT_EQ(Simple(Cast(Cast(i, kI64), kF32)), "float32(i)");
  EXPECT_EQ(Simple(Cast(Cast(i, kU64), kF32)), "float32(uint64(i))");
}

TEST_F(SimplifyTest, SplitsAWideConcat) {
  const Value row = b.Input("row", kF32, {4200});
  std::vector<Value> parts;
  for (int k = 4199; k >= 0; --k) parts.push_back(Slice(row, 0, k, 1));
  const Graph before = GraphOf({Concat(parts, 0)});
  const Graph after = Simplify(before, kDefault);
  for (const Node& node : after.nodes()) EXPECT_LE(node.operands.size(), kMaxConcatOperands);
  EXPECT_TRUE(SameResults(before, after, RandomInputs(before), kDefault));
}

TEST_F(SimplifyTest, WorksOnSymbolicShapes) {
  const Expr n = Expr::Symbol("n", {1, 1 << 20});
  const Value s = b.Input("s", kF32, {n, 6});
  const auto simple = [](Value y) { return Formula(Simplify(GraphOf({y}), kDefault)); };
  EXPECT_EQ(simple(Reshape(Reshape(s * 1, {6 * n}), {n, 1, 6})), "view(s)");
  EXPECT_EQ(simple(Slice(Concat({s, Exp(s)}, 0), 0, n, n)), "exp(s)");
  EXPECT_EQ(simple(Exp(Slice(s, 1, 0, 0))), "0");
  // Composed, this would provably read past the end, and so be ill-formed.
  EXPECT_EQ(simple(Slice(Slice(x, 0, 0, n), 0, 7, 2)), "view(view(x))");
}

TEST_F(SimplifyTest, TakesADeepGraphWithoutDeepRecursion) {
  Value y = x;
  for (int k = 0; k < 5000; ++k) y = Concat({y, x}, 0);
  const Graph before = GraphOf({Slice(y, 0, 1, 2)});
  EXPECT_TRUE(StructurallyEqual(Simplify(before, kDefault), Simplify(before, kStrict)));
  EXPECT_LT(Simplify(before, kDefault).size(), before.size());
}

}  // namespace
}  // namespace cinn_like
