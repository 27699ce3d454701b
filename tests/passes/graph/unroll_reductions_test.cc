#include "passes/graph/passes.h"
#include "tests/passes/graph/graph_matchers.h"

namespace cinn_like {
namespace {

class UnrollReductionsTest : public testing::Test {
 protected:
  // The values must stay.
  static Graph Unrolled(Value y, bool may_fuse = true) {
    const Graph before = GraphOf({y});
    Graph after = UnrollShortReductions(before, may_fuse);
    EXPECT_TRUE(SameResults(before, after, RandomInputs(before), Numerics::kDefault, 1e-6));
    return after;
  }

  Builder b;
  const Value offset = b.Input("a", kF32, {40, 1, 3}) - b.Input("b", kF32, {50, 3});
  const Value distance = ReduceSum(offset * offset, {-1});
};

TEST_F(UnrollReductionsTest, DistancesBetweenTwoSetsBecomeMaps) {
  EXPECT_EQ(CountOps(Unrolled(distance), "reduce_sum"), 0);
  EXPECT_EQ(CountOps(Unrolled(ReduceMax(Abs(offset), {-1})), "reduce_max"), 0);
}

TEST_F(UnrollReductionsTest, FusesSquaresUnlessALastBitDecides) {
  EXPECT_EQ(CountOps(Unrolled(distance), "fma"), 2);
  EXPECT_EQ(CountOps(Unrolled(distance, /*may_fuse=*/false), "fma"), 0);
  EXPECT_EQ(CountOps(Unrolled(Reduce(Combiner::kArgMin, distance, {-1})), "fma"), 0);
}

TEST_F(UnrollReductionsTest, LeavesWhatReusesNothing) {
  const Value x = b.Input("x", kF32, {40, 50, 3});
  EXPECT_EQ(CountOps(Unrolled(ReduceSum(x * x, {-1})), "reduce_sum"), 1);
}

}  // namespace
}  // namespace cinn_like
