#include "passes/graph/passes.h"

#include "tests/passes/graph/graph_matchers.h"

namespace cinn_like {
namespace {

using testing::HasSubstr;
using testing::Not;

class RelaxNumericsTest : public testing::Test {
 protected:
  static std::string Fused(const std::vector<Value>& outputs) {
    return Formula(FormFusedMultiplyAdds(Simplify(GraphOf(outputs), Numerics::kDefault)));
  }
  static std::string Chosen(const std::vector<Value>& outputs) {
    return Formula(ChooseApproximations(Simplify(GraphOf(outputs), Numerics::kDefault)));
  }

  Builder b;
  const Value x = b.Input("x", kF32, {4, 6});
  const Value y = b.Input("y", kF32, {4, 6});
  const Value h = b.Input("h", kF16, {4, 6});
  const Value s = b.Input("s", kF32, {4, 1});
};

TEST_F(RelaxNumericsTest, AnExactProductWithOneReaderIsFused) {
  EXPECT_EQ(Fused({h * h + 3}), "fma(h, h, 3)");
  EXPECT_EQ(Fused({Cast(h, kF32) * Cast(h, kF32) + y}), "fma(float32(h), float32(h), y)");
  EXPECT_EQ(Fused({y + x * 0.25}), "fma(x, 0.25, y)");
  EXPECT_EQ(Fused({x * 0.25 - y}), "fma(x, 0.25, neg(y))");
  EXPECT_EQ(Fused({y - x * 0.25}), "fma(neg(x), 0.25, y)");
}

TEST_F(RelaxNumericsTest, AnyOtherProductIsRounded) {
  for (Value sum :
       {x * y + 3, x * 3 - y, Exp(h) * h + 1, Cast(x, kI32) * 2 + 1, Sqrt(x * 0.5 + y), x * 2 + y})
    EXPECT_THAT(Fused({sum}), Not(HasSubstr("fma")));
  EXPECT_EQ(Fused({x * 0.5 + y, x * 0.5}), "add(mul(x, 0.5), y)");
}

TEST_F(RelaxNumericsTest, SixteenBitsAreRoundedOnlyOnTheWayToAStep) {
  const auto rounded = [](Value value) { return Formula(RoundSensitiveValues(GraphOf({value}))); };
  EXPECT_EQ(rounded(Map(ScalarOp::kFloor, {-(h * h) + 1}) * 3),
            "mul(floor(float16(add(neg(float16(mul(h, h))), 1))), 3)");
  EXPECT_EQ(rounded(Sqrt(h * h + 1)), "sqrt(add(mul(h, h), 1))");
}

TEST_F(RelaxNumericsTest, ApproximatesWhatEndsInSixteenBits) {
  const Value e = Exp(x);
  EXPECT_EQ(Chosen({Sigmoid(h)}), "sigmoid~(h)");
  EXPECT_EQ(Chosen({Cast(Sqrt(e) / y, kBF16)}), "bfloat16(div~(sqrt~(exp~(x)), y))");
  EXPECT_EQ(Chosen({Cast(e, kF16), -e}), "float16(exp(x))");
  EXPECT_EQ(Chosen({Cast(Exp(Cast(x, kF64)), kF16)}), "float16(exp(float64(x)))");
}

TEST_F(RelaxNumericsTest, ApproximatesTanhOnlyOfSixteenBits) {
  EXPECT_EQ(Chosen({Tanh(h)}), "tanh~(h)");
  EXPECT_EQ(Chosen({Cast(Tanh(x), kF16)}), "float16(tanh(x))");
}

TEST_F(RelaxNumericsTest, OnePlusTanhIsASigmoidIfItEndsInSixteenBits) {
  EXPECT_EQ(Chosen({Cast(Tanh(x) + 1, kF16)}), "float16(mul(sigmoid~(mul(x, 2)), 2))");
  EXPECT_EQ(Chosen({Tanh(x) + 1}), "add(tanh(x), 1)");
}

TEST_F(RelaxNumericsTest, ApproximatesErfOnlyAsInASixteenBitGelu) {
  EXPECT_THAT(Chosen({Gelu(h)}), HasSubstr("erf~"));
  EXPECT_THAT(Chosen({Gelu(x)}), Not(HasSubstr("~")));
  EXPECT_EQ(Chosen({Map(ScalarOp::kErf, {h})}), "erf(h)");
}

TEST_F(RelaxNumericsTest, ApproximatesAQuotientOnlyIfItIsRoundedNext) {
  EXPECT_EQ(Chosen({Cast(x / s * y, kF16)}), "float16(mul(div~(x, view(s)), y))");
  EXPECT_EQ(Chosen({x / s}), "div(x, view(s))");
  EXPECT_EQ(Chosen({h / h - 1}), "sub(div(h, h), 1)");
  EXPECT_EQ(Chosen({Reciprocal(Sqrt(x))}), "div(1, sqrt(x))");
  EXPECT_EQ(Chosen({Reciprocal(Sqrt(h))}), "rsqrt(h)");
  const Graph root = Simplify(GraphOf({Reciprocal(Sqrt(x))}), Numerics::kDefault);
  EXPECT_EQ(Formula(ChooseApproximations(root, /*on_cpu=*/true)), "rsqrt(x)");
}

TEST_F(RelaxNumericsTest, StaysExactInFrontOfAStepOrAnEdge) {
  for (Value step : {Map(ScalarOp::kFloor, {x / s + 1}), Cast(x / s, kI32), Less(h / 3, h),
                     Reduce(Combiner::kArgMax, Exp(h), {1}), Map(ScalarOp::kMod, {h / 3, h}),
                     Map(ScalarOp::kAcos, {Cast(x / s, kF16)})}) {
    EXPECT_THAT(Chosen({step}), Not(HasSubstr("~")));
  }
  // A quotient that lies halfway between two integers must go to the even one.
  EXPECT_EQ(Chosen({Cast(Map(ScalarOp::kRound, {x / s}), kI8)}), "int8(round(div(x, view(s))))");
  EXPECT_EQ(Chosen({Map(ScalarOp::kFloor, {Cast(x / y, kF16)})}), "floor(float16(div(x, y)))");
}

}  // namespace
}  // namespace cinn_like
