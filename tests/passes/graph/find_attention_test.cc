#include "passes/graph/find_attention.h"

#include <limits>

#include "passes/graph/passes.h"
#include "tests/passes/graph/graph_matchers.h"

namespace cinn_like {
namespace {

using testing::HasSubstr;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

class FindAttentionTest : public testing::TestWithParam<DType> {
 protected:
  static Graph Found(const Graph& graph) {
    return FindAttention(Simplify(graph, Numerics::kDefault), FitsATile);
  }

  // The softmax that was found. The values must stay, on masked rows too.
  static std::string Kind(const std::vector<Value>& outputs) {
    const Graph before = GraphOf(outputs);
    const Graph after = Found(before);
    NamedTensors inputs = RandomInputs(before);
    for (auto& [name, tensor] : inputs) {
      for (int64_t i = 0; name == "seen" && i < 6; ++i) tensor.Set(i, Scalar::FromInt(kBool, 0));
    }
    EXPECT_TRUE(
        SameResults(before, after, inputs, Numerics::kDefault, GetParam() == kF32 ? 1e-5 : 2e-2));
    if (AttendingDots(after) == 0) return "none";
    if (CountOps(after, "is_nan") > 0) return "zero if NaN";
    return CountOps(after, "equal") > 0 ? "zero if masked" : "softmax";
  }

  static int AttendingDots(const Graph& graph) {
    const std::vector<bool> attending = AttendingNodes(graph);
    int dots = 0;
    for (NodeId id = 0; id < graph.size(); ++id)
      dots += attending[id] && graph[id].Is<op::Dot>() ? 1 : 0;
    return dots;
  }

  static Value Turn(Value x) { return Transpose(x, {0, 2, 1}); }
  static Value IsMasked(Value x) { return Map(ScalarOp::kEqual, {x, ScalarLike(x, -kInfinity)}); }

  Builder b;
  const Value q = b.Input("q", GetParam(), {2, 6, 4});
  const Value k = b.Input("k", GetParam(), {2, 6, 4});
  const Value v = b.Input("v", GetParam(), {2, 6, 4});
  const Value zero = ScalarLike(q, 0);
  const Value scores =
      Select(b.Input("seen", kBool, {6, 6}), MatMul(q, Turn(k)), ScalarLike(q, -kInfinity));
  const Value weights = Softmax(scores, -1);
};

TEST_P(FindAttentionTest, FindsAPlainSoftmax) {
  EXPECT_EQ(Kind({MatMul(weights, v)}), "softmax");
  EXPECT_EQ(AttendingDots(Found(GraphOf({MatMul(weights, v)}))), 2);
}

TEST_P(FindAttentionTest, SharesTheStatisticsWithTheirOtherReaders) {
  const Value wide = Cast(scores, kF32);
  const Value most = ReduceMax(wide, {-1}, kKeepDims);
  const Value log_sum = most + Log(ReduceSum(Exp(wide - most), {-1}, kKeepDims));
  EXPECT_EQ(Kind({MatMul(weights, v), log_sum}), "softmax");
  const Graph found = Found(GraphOf({MatMul(weights, v), log_sum}));
  EXPECT_EQ(CountOps(found, "reduce_max_and_exp_sum"), 2);
  EXPECT_EQ(CountOps(found, "reduce_max") + CountOps(found, "reduce_sum"), 0) << ToString(found);
}

TEST_P(FindAttentionTest, FindsEachGuardOfAMaskedRow) {
  const auto guarded = [&](Value hidden) {
    return Kind({MatMul(Select(hidden, zero, weights), v)});
  };
  const Value seen = Map(ScalarOp::kNot, {IsMasked(scores)});
  EXPECT_EQ(guarded(Map(ScalarOp::kIsNan, {weights})), "zero if NaN");
  EXPECT_EQ(guarded(IsMasked(ReduceMax(scores, {-1}, kKeepDims))), "zero if masked");
  EXPECT_EQ(guarded(Map(ScalarOp::kNot, {ReduceMax(seen, {-1}, kKeepDims)})), "zero if masked");
  EXPECT_EQ(guarded(Reduce(Combiner::kMin, IsMasked(scores), {-1}, kKeepDims)), "zero if masked");
}

TEST_P(FindAttentionTest, LeavesGuardsThatOnlyLookAlike) {
  const Value is_nan = Map(ScalarOp::kIsNan, {weights});
  for (Value other : {Select(ReduceMax(IsMasked(scores), {-1}, kKeepDims), zero, weights),
                      Select(IsMasked(ReduceMax(scores, {1}, kKeepDims)), zero, weights),
                      Select(Turn(IsMasked(ReduceMax(scores, {2}, kKeepDims))), zero, weights),
                      Select(IsMasked(ReduceMax(scores, {2}, kKeepDims)), weights, zero),
                      Select(IsMasked(scores), zero, weights), Select(is_nan, zero + 1, weights),
                      Select(is_nan, weights, zero)}) {
    EXPECT_EQ(Kind({MatMul(other, v)}), "none");
  }
}

TEST_P(FindAttentionTest, LeavesWhatIsNoSoftmaxOverTheKeys) {
  const Value powers = Exp(scores - ReduceMax(scores, {-1}, kKeepDims));
  for (Value other :
       {Softmax(scores, 1), Turn(weights), powers, powers / ReduceSum(powers, {1}, kKeepDims),
        powers / ReduceMean(powers, {2}, kKeepDims)}) {
    EXPECT_EQ(Kind({MatMul(other, v)}), "none");
  }
}

TEST_P(FindAttentionTest, LeavesWeightsThatAreOneScalar) {
  const Value score = b.Input("score", GetParam(), {});
  const Value weight =
      Exp(score - b.Input("most", GetParam(), {})) / b.Input("sum", GetParam(), {});
  EXPECT_EQ(Kind({MatMul(Reshape(weight, {1, 1}), b.Input("row", GetParam(), {1, 4}))}), "none");
}

TEST_P(FindAttentionTest, LeavesWeightsThatAreNeededElsewhereAndWideHeads) {
  EXPECT_EQ(Kind({MatMul(weights, v), weights}), "none");
  EXPECT_EQ(Kind({MatMul(weights, b.Input("wide", GetParam(), {2, 6, 264}))}), "none");
}

TEST_P(FindAttentionTest, MovesModestScalesBehindTheScores) {
  const auto attend = [&](double scale) {
    return MatMul(Softmax(MatMul(q * scale, Turn(k * 0.5)), -1), v);
  };
  EXPECT_EQ(Kind({attend(0.25)}), "softmax");
  EXPECT_THAT(Formula(Found(GraphOf({attend(0.25)}))), HasSubstr("mul(dot(q, view(k)), 0.125)"));
  EXPECT_THAT(Formula(Found(GraphOf({attend(1.0 / 1024)}))), HasSubstr("dot(mul(q, "));
}

TEST_P(FindAttentionTest, LeavesAScaleThatKeepsAProjectionInRange) {
  const Value sum = MatMul(q, b.Input("w", GetParam(), {4, 4}), {.sum = op::Dot::kUnrounded});
  const Value queries = Cast(Cast(sum, kF32) * 0.25, GetParam());
  const Graph found = Found(GraphOf({MatMul(Softmax(MatMul(queries, Turn(k)), -1), v)}));
  EXPECT_THAT(Formula(found),
              HasSubstr(GetParam() == kF16 ? "dot(float16(mul(float32(dot(" : "mul(dot(dot("));
}

TEST_P(FindAttentionTest, FindsItAtOpenSizesAndAfterAChangeOfPrecision) {
  const Expr batch = Expr::Symbol("batch", {0, 1024});
  const Expr length = Expr::Symbol("length", {0, 1024});
  const Value x = b.Input("x", GetParam(), {batch, length, 8});
  const Value projected = MatMul(x, RandomConstant(b, GetParam(), {8, 8}));
  const Value heads = Transpose(Reshape(projected, {batch, length, 2, 4}), {0, 2, 1, 3});
  const Value mask = b.Input("mask", GetParam(), {batch, 1, 1, length});
  const Value p = Softmax(MatMul(heads * 0.3, Transpose(heads, {0, 1, 3, 2}) * 0.3) + mask, -1);
  const Graph graph = GraphOf({MatMul(Select(Map(ScalarOp::kIsNan, {p}), zero, p), heads)});
  for (const Graph& form : {graph, ConvertPrecision(graph, kF16), ConvertPrecision(graph, kBF16)}) {
    const Graph found = Found(form);
    EXPECT_EQ(AttendingDots(found), 2);
    EXPECT_EQ(CountOps(found, "mul"), 1) << ToString(found);
  }
}

TEST_P(FindAttentionTest, HardensOnlyAMaskThatLeavesEveryQueryAKey) {
  const Value lowest =
      ScalarLike(q, GetParam() == kF32 ? std::numeric_limits<float>::lowest() : -65504);
  const auto hardens = [&](Value masked, Value values) {
    const Graph before = GraphOf({MatMul(Softmax(masked, -1), values)});
    const Graph after = HardenMasks(Found(before));
    EXPECT_TRUE(SameResults(before, after, RandomInputs(before), Numerics::kDefault, 2e-2));
    return Formula(after).find("-inf") != std::string::npos;
  };
  const Value x = b.Input("x", GetParam(), {2, 70, 4});
  const Value product = MatMul(x, Turn(x)) * 0.25;
  const Value key = b.Iota(70);
  const Value query = Reshape(key, {70, 1});
  const Value causal = Less(key, query + 1);
  const Value padded = Map(ScalarOp::kAnd, {causal, b.Input("real", kBool, {2, 1, 70})});
  EXPECT_TRUE(hardens(product + Select(causal, zero, lowest), x));
  // A guard has the sum rounded.
  EXPECT_TRUE(hardens(Cast(product + Select(causal, zero, lowest), GetParam()), x));
  EXPECT_TRUE(hardens(Select(Less(key, query), lowest, product), x));
  EXPECT_FALSE(hardens(product + Select(Less(key, query), zero, lowest), x));
  EXPECT_FALSE(hardens(product + Select(padded, zero, lowest), x));
  EXPECT_FALSE(hardens(product + Select(causal, zero, zero - 10000), x));
  EXPECT_FALSE(hardens(product + Select(padded, zero, lowest) + Select(causal, zero, lowest), x));
}

INSTANTIATE_TEST_SUITE_P(Types, FindAttentionTest, testing::Values(kF32, kF16));

}  // namespace
}  // namespace cinn_like
