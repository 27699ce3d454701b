#include "hlir/sensitive_values.h"

#include <gtest/gtest.h>

#include <cmath>

#include "hlir/ops.h"

namespace cinn_like {
namespace {

class SensitiveValuesTest : public testing::Test {
 protected:
  // Whether `y` depends on the last bit of x.
  bool Reaches(Value y) const {
    Graph graph = b.graph();
    graph.AddOutput("y", y.id());
    return SensitiveValues(graph)[x.id()];
  }
  static Value Of(ScalarOp op, Value operand) { return Map(op, {operand}); }

  Builder b;
  const Value x = b.Input("x", kF16, {4, 4});
  const Value other = b.Input("other", kF16, {4, 4});
  const Value zero = ScalarLike(x, 0);
};

TEST_F(SensitiveValuesTest, ReachAStepThroughAnythingButADot) {
  using enum ScalarOp;
  const Value far = Cast(ReduceSum(Transpose(Exp(x) + 1, {1, 0}), {0}), kBF16);
  for (Value y :
       {Of(kFloor, far), Of(kSign, far), Cast(far, kI32), Cast(far, kBool), Less(x, other),
        Map(kEqual, {x, zero}), Map(kMod, {other, x}), Reduce(Combiner::kArgMin, far, {0})})
    EXPECT_TRUE(Reaches(y)) << y.id();
  // Those steps are still in the builder, but no output needs them.
  EXPECT_FALSE(Reaches(far));
  EXPECT_FALSE(Reaches(Of(kFloor, MatMul(x, other))));
}

TEST_F(SensitiveValuesTest, ATestForMinusInfinityIsAStepUnlessItGuardsASoftmax) {
  const Value scores = x * 3 + other;
  const Value hidden = Map(ScalarOp::kEqual, {scores, ScalarLike(x, -INFINITY)});
  EXPECT_TRUE(Reaches(hidden));
  EXPECT_FALSE(Reaches(Select(hidden, zero, Softmax(scores, 1))));
}

TEST_F(SensitiveValuesTest, SpreadToWhatMayCancelThem) {
  const Value p = other * other;
  const Value step = Of(ScalarOp::kFloor, p);
  EXPECT_TRUE(Reaches(step * (p - Exp(x))));
  EXPECT_TRUE(Reaches(step * (Exp(other * other) / Exp(x * x))));
  EXPECT_FALSE(Reaches(step * p * Exp(x)));
}

TEST_F(SensitiveValuesTest, ReachAnEdgeUnlessTheyProvablyStayInside) {
  using enum ScalarOp;
  const Value one = ScalarLike(x, 1);
  for (Value y : {Sqrt(x * x - other), Sqrt(x * other), Log(Tanh(x)), Of(kAcos, Sigmoid(x) * 2),
                  Of(kLog1p, x), Of(kAcosh, Abs(x)), Map(kPow, {x, ScalarLike(x, 0.5)}),
                  Sqrt(Cast(Cast(Abs(other), kI8), kF16) * Exp(x))})
    EXPECT_TRUE(Reaches(y)) << y.id();
  for (Value y : {LayerNorm(x, {1}, 1e-5), LogSoftmax(x, 1), Log(one - Sigmoid(x)), Sqrt(Relu(x)),
                  Of(kAcos, Clamp(x, -one, one)), Map(kPow, {x, ScalarLike(x, 3)}),
                  Sqrt(Map(kPow, {x, ScalarLike(x, 2)}) + 1), Sqrt(Cast(x, kF32) * Cast(x, kF32))})
    EXPECT_FALSE(Reaches(y)) << y.id();
}

TEST_F(SensitiveValuesTest, ALeakyReluHasNoStepButItsGradientHas) {
  EXPECT_FALSE(Reaches(Select(Less(x, zero), x * other, x)));
  EXPECT_TRUE(Reaches(Select(Less(x, zero), other * 0.1, other)));
  EXPECT_TRUE(Reaches(Select(Less(x, zero + 1), zero, x)));
}

}  // namespace
}  // namespace cinn_like
