#include "passes/graph/relax_numerics.h"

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

TEST_F(RelaxNumericsTest, AProductWithOneReaderIsFused) {
  EXPECT_EQ(Fused({x * y + 3}), "fma(x, y, 3)");
  EXPECT_EQ(Fused({y + x * 3}), "fma(x, 3, y)");
  EXPECT_EQ(Fused({x * 3 - y}), "fma(x, 3, neg(y))");
  EXPECT_EQ(Fused({y - x * 3}), "fma(neg(x), 3, y)");
}

TEST_F(RelaxNumericsTest, AProductThatIsReadTwiceIsRoundedForBoth) {
  const Value product = x * y;
  EXPECT_THAT(Fused({Softmax(x * 1e14, 1)}), Not(HasSubstr("fma")));
  EXPECT_EQ(Fused({product + x, product}), "add(mul(x, y), x)");
  EXPECT_EQ(Fused({x * y - y * x}), Fused({x * y - y * x, x * y}));
  EXPECT_THAT(Fused({Cast(x, kI32) * 3 + 1}), Not(HasSubstr("fma")));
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

TEST_F(RelaxNumericsTest, ApproximatesADivisionByARowsValue) {
  EXPECT_EQ(Chosen({x / s}), "div~(x, view(s))");
  EXPECT_EQ(Chosen({x / y}), "div(x, y)");
  EXPECT_EQ(Chosen({x / 3}), "div(x, 3)");
}

TEST_F(RelaxNumericsTest, StaysExactInFrontOfAStep) {
  for (Value step : {Map(ScalarOp::kFloor, {x / s + 1}), Cast(x / s, kI32), Less(h / 3, h),
                     Reduce(Combiner::kArgMax, Exp(h), {1}), Map(ScalarOp::kMod, {h / 3, h})}) {
    EXPECT_THAT(Chosen({step}), Not(HasSubstr("~")));
  }
  // A quotient that lies halfway between two integers must go to the even one.
  EXPECT_EQ(Chosen({Cast(Map(ScalarOp::kRound, {x / s}), kI8)}), "int8(round(div(x, view(s))))");
  EXPECT_EQ(Chosen({Map(ScalarOp::kFloor, {Cast(x / y, kF16)})}), "floor(float16(div~(x, y)))");
}

}  // namespace
}  // namespace cinn_like
