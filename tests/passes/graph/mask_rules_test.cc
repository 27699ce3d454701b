#include <limits>

#include "tests/passes/graph/graph_matchers.h"

namespace cinn_like {
namespace {

using testing::HasSubstr;

// What a constant simplifies to. It must keep every bit.
std::string Simple(const Tensor& value) {
  Builder b;
  const Graph before = GraphOf({b.Constant(value)});
  const Graph after = Simplify(before, Numerics::kStrict);
  EXPECT_TRUE(SameResults(before, after, {}, Numerics::kStrict));
  return Formula(after);
}

Tensor Counting(std::vector<int64_t> shape, int64_t start, int64_t step = 1) {
  Tensor tensor(kI64, std::move(shape));
  for (int64_t i = 0; i < tensor.size(); ++i)
    tensor.Set(i, Scalar::FromBits(kI64, static_cast<uint64_t>(start) + i * step));
  return tensor;
}

Tensor Triangle(DType dtype, int64_t diagonal, double lower, double upper) {
  Tensor tensor(dtype, {1, 80, 112});
  for (int64_t i = 0; i < tensor.size(); ++i)
    tensor.Set(i, Scalar::FromDouble(dtype, i % 112 <= i / 112 + diagonal ? lower : upper));
  return tensor;
}

TEST(MaskRules, CountingBecomesAnIota) {
  EXPECT_EQ(Simple(Counting({40}, -3)), "iota");
  EXPECT_EQ(Simple(Counting({1, 40, 1}, 5)), "view(iota)");
}

TEST(MaskRules, WhatOnlyNearlyCountsStays) {
  Tensor flawed = Counting({40}, 0);
  flawed.Set(39, Scalar::FromInt(kI64, 0));
  for (const Tensor& value :
       {flawed, Counting({40}, 0, 2), Counting({40}, 0, -1), Counting({8}, 0), Counting({5, 8}, 0),
        Counting({40}, std::numeric_limits<int64_t>::max() - 20)}) {
    EXPECT_EQ(Simple(value), "constant");
  }
}

TEST(MaskRules, ATriangleBecomesAComparison) {
  for (int64_t diagonal : {-79, -7, 0, 32, 110}) {
    for (const Tensor& value :
         {Triangle(kBool, diagonal, 1, 0), Triangle(kBool, diagonal, 0, 1),
          Triangle(kF16, diagonal, 0, -INFINITY), Triangle(kF32, diagonal, -0.0, 0)}) {
      EXPECT_THAT(Simple(value), HasSubstr("less_equal(view(iota), view(iota))")) << diagonal;
    }
  }
}

TEST(MaskRules, OneStrayElementKeepsTheConstant) {
  for (int64_t position : {0, 50, 111, 4000, 79 * 112, 80 * 112 - 1}) {
    Tensor value = Triangle(kF32, 0, 0, -INFINITY);
    value.Set(position, Scalar::FromDouble(kF32, 1));
    EXPECT_EQ(Simple(value), "constant") << position;
  }
}

class PositionsTest : public testing::Test {
 protected:
  static std::string Solved(Value y) {
    const Graph before = GraphOf({y});
    const Graph after = Simplify(before, Numerics::kStrict);
    if (StaticShape(y.shape())) {
      EXPECT_TRUE(SameResults(before, after, RandomInputs(before), Numerics::kStrict));
    }
    return Formula(after);
  }
  static Value Equal(Value x, Value y) { return Map(ScalarOp::kEqual, {x, y}); }

  Builder b;
};

// This is how one library asks whether a row holds several sequences.
TEST_F(PositionsTest, ArithmeticOnPositionsLeavesTheComparisonThatMatters) {
  for (const auto& [batch, length] :
       {std::pair<Expr, Expr>{3, 700},
        {2, 200},
        {Expr::Symbol("batch", {0, kMaxElements}), Expr::Symbol("length", {0, kMaxElements})}}) {
    const Value places = BroadcastTo(b.Iota(length), {batch, length});
    const Value first = BroadcastTo(b.Extent(-1), {batch, 1});
    const Value steps = places - Slice(Concat({first, places}, 1), 1, 0, length);
    const Value breaks = Cast(Map(ScalarOp::kNot, {Equal(steps, b.Extent(1))}), kI64);
    const Value sequences = b.Add(op::Scan{Combiner::kSum, 1}, {breaks});
    const Value flat = Reshape(b.Iota(batch), {batch, 1}) * b.Extent(length) + places;
    const auto pairs = [&](ScalarOp op, Value x) {
      x = Gather(Reshape(x, {x.type().elements()}), flat, 0);
      return Map(op, {Reshape(x, {x.shape()[0], 1, x.shape()[1]}),
                      Reshape(x, {x.shape()[0], x.shape()[1], 1})});
    };
    const Value mask = Map(
        ScalarOp::kAnd, {pairs(ScalarOp::kLessEqual, places), pairs(ScalarOp::kEqual, sequences)});
    EXPECT_EQ(Formula(Simplify(GraphOf({mask}), Numerics::kStrict)),
              "view(less_equal(view(iota), view(iota)))");
  }
}

TEST_F(PositionsTest, WhatIsNotProvedStays) {
  const Value i = b.Iota(2000);
  EXPECT_EQ(Solved(Less(i, b.Extent(2000))), "1");
  EXPECT_EQ(Solved(Less(i, b.Extent(1999))), "less(iota, 1999)");
  EXPECT_EQ(Solved(Concat({i, b.Iota(9, 2000)}, 0)), "iota");
  EXPECT_EQ(Solved(Concat({i, b.Iota(9, 2001)}, 0)), "concat(iota, iota)");
  EXPECT_EQ(Solved(Concat({i, i}, 0)), "concat(iota, iota)");
  EXPECT_THAT(Solved(Less(i * b.Extent(int64_t{1} << 60), b.Extent(0))), HasSubstr("less("));
  EXPECT_THAT(Solved(Cast(i, kI8) + 1), HasSubstr("add("));
}

TEST_F(PositionsTest, AnEvenGatherInRangeIsAView) {
  const Value x = b.Input("x", kF32, {6, 40, 3});
  for (Value indices : {b.Iota(30, 10), b.Extent(-1), b.Extent(39) - b.Iota(20) * 2, b.Iota(5, -9),
                        Reshape(b.Iota(4), {4, 1}) * 3 + b.Iota(5)}) {
    EXPECT_EQ(Solved(Gather(x, indices, 1)), "view(x)");
  }
  EXPECT_THAT(Solved(Gather(x, b.Iota(9, -4), 1)), HasSubstr("gather("));
  EXPECT_THAT(Solved(Gather(x, b.Iota(6) * b.Iota(6), 1)), HasSubstr("gather("));
  EXPECT_THAT(Solved(GatherElements(x, BroadcastTo(b.Iota(3), {6, 1, 3}), 1)),
              HasSubstr("gather("));
  for (Expr count : {Expr(31), Expr::Symbol("count", {0, 31})}) {
    EXPECT_THAT(Formula(Simplify(GraphOf({Gather(x, b.Iota(count, 10), 1)}), Numerics::kStrict)),
                HasSubstr("gather("));
  }
}

}  // namespace
}  // namespace cinn_like
