#include "passes/graph/passes.h"

#include "tests/passes/graph/graph_matchers.h"

namespace cinn_like {
namespace {

class CombineStatisticsTest : public testing::Test {
 protected:
  static Graph Combine(const Graph& graph) {
    return CombineStatistics(Simplify(graph, Numerics::kDefault),
                             [](const Type&, const op::Reduce&) { return true; });
  }

  // The reductions that are left, with the values checked on the way.
  static std::string Reductions(const std::vector<Value>& outputs, double tolerance = 1e-5) {
    const Graph before = GraphOf(outputs);
    const Graph after = Combine(before);
    EXPECT_TRUE(SameResults(before, after, RandomInputs(before), Numerics::kDefault, tolerance));
    std::vector<absl::string_view> names;
    for (const Node& node : after.nodes()) {
      if (node.Is<op::Reduce>()) names.push_back(Name(node.As<op::Reduce>()->combiner));
    }
    return absl::StrJoin(names, " ");
  }

  static Value Centred(Value v) { return v - ReduceMean(v, {-1}, kKeepDims); }
  static Value SumOfSquares(Value v, int axis = -1) { return ReduceSum(v * v, {axis}); }

  Builder b;
  const Value x = b.Input("x", kF32, {6, 6});
  const Value h = b.Input("h", kF16, {2, 1, 3, 8});
};

TEST_F(CombineStatisticsTest, FindsTheMomentsOfALayerNorm) {
  EXPECT_EQ(Reductions({LayerNorm(x, {0}, 1e-5)}), "moments moments");
  EXPECT_EQ(Reductions({LayerNorm(h, {1, 2, 3}, 1e-5)}, 1e-3), "moments moments");
  EXPECT_EQ(Reductions({LayerNorm(Reshape(x, {6, 1, 6}), {2}, 1e-5)}), "moments moments");
  EXPECT_EQ(Formula(Combine(GraphOf({SumOfSquares(Centred(x))}))), "reduce_moments.1(x)");
}

TEST_F(CombineStatisticsTest, FindsMomentsInOtherSpellings) {
  const Value mean = Reshape(ReduceSum(x, {1}) * (1.0 / 6), {6, 1});
  const Value squares = Map(ScalarOp::kPow, {mean - x, ScalarLike(x, 2)});
  EXPECT_EQ(Reductions({ReduceSum(squares, {1}, kKeepDims), mean}), "moments moments");
  EXPECT_EQ(Reductions({ReduceSum(Centred(x) * Centred(x), {1})}), "moments");
  EXPECT_EQ(Formula(Combine(GraphOf({SumOfSquares(Centred(Centred(x)))}))), "reduce_moments.1(x)");
  const Value folded = Reshape(ReduceSum(x, {1}), {2, 3}) / 6;
  EXPECT_EQ(Reductions({SumOfSquares(x - Reshape(folded, {6, 1})), folded}), "moments moments");
}

TEST_F(CombineStatisticsTest, AccountsForAMeanThatIsRounded) {
  const Value far = Cast(h * 0.25 + 1000, kF16);
  EXPECT_EQ(Reductions({SumOfSquares(Cast(Centred(far), kF32))}, 1e-3), "moments moments");
}

TEST_F(CombineStatisticsTest, FindsTheMaximumAndSumOfASoftmax) {
  EXPECT_EQ(Reductions({Softmax(x, 0)}), "max_and_exp_sum max_and_exp_sum");
  EXPECT_EQ(Reductions({LogSoftmax(h, -1)}, 1e-3), "max_and_exp_sum max_and_exp_sum");
}

TEST_F(CombineStatisticsTest, EqualShapesAreNoProof) {
  EXPECT_EQ(Reductions({SumOfSquares(x - ReduceMean(x, {1}))}), "sum sum");
  EXPECT_EQ(Reductions({SumOfSquares(Centred(x), 0)}), "sum sum");
  EXPECT_EQ(Reductions({ReduceSum(Exp(x - ReduceMax(x, {1})), {1})}), "max sum");
  const Value reversed = Slice(ReduceMean(x, {1}, kKeepDims), 0, 5, 6, -1);
  EXPECT_EQ(Reductions({SumOfSquares(x - reversed)}), "sum sum");
}

TEST_F(CombineStatisticsTest, LeavesWhatOnlyLooksAlike) {
  EXPECT_EQ(Reductions({SumOfSquares(x - ReduceSum(x, {1}, kKeepDims) / 5)}), "sum sum");
  EXPECT_EQ(Reductions({SumOfSquares(Abs(x) - ReduceMean(x, {1}, kKeepDims))}), "sum sum");
  EXPECT_EQ(Reductions({ReduceSum(Exp(ReduceMax(x, {1}, kKeepDims) - x), {1})}), "max sum");
}

TEST_F(CombineStatisticsTest, FindsMomentsOverASymbolicAxis) {
  const Value s = b.Input("s", kF32, {Expr::Symbol("m", {1, 99}), Expr::Symbol("n", {1, 99})});
  EXPECT_EQ(Formula(Combine(GraphOf({SumOfSquares(Centred(s))}))), "reduce_moments.1(s)");
}

TEST_F(CombineStatisticsTest, AsksFirst) {
  const Graph before = Simplify(GraphOf({Softmax(x, 1)}), Numerics::kDefault);
  testing::MockFunction<bool(const Type&, const op::Reduce&)> worthwhile;
  EXPECT_CALL(worthwhile, Call(x.type(), op::Reduce{Combiner::kMaxAndExpSum, {1}}))
      .WillOnce(testing::Return(false));
  EXPECT_TRUE(StructurallyEqual(CombineStatistics(before, worthwhile.AsStdFunction()), before));
}

}  // namespace
}  // namespace cinn_like
