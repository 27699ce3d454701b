// Reductions that leave a vector for each row, and what reads those.
#include "tests/cinn_like/greedy_plan.h"
#include "tests/cinn_like/kernel_harness.h"

namespace cinn_like {
namespace {

using ::testing::AllOf;

MATCHER_P(IsOneGroupWithSegmentsOf, size, "") {
  const std::vector<PlannedLaunch>& launches = arg.plan.launches;
  return launches.size() == 1 && launches[0].size() == 1 && launches[0][0].group.segment == size;
}

// Each row is centred, and then each block of it scaled by its own greatest magnitude.
void ScaleBlocks(Builder& b, Value x, int64_t block) {
  const Shape shape = x.shape();
  const Value centred = x - ReduceMax(x, {1}, kKeepDims);
  const Value blocks = Reshape(centred, {shape[0], shape[1] / block, block});
  const Value scales = ReduceMax(Abs(blocks), {2}, kKeepDims);
  b.Output("y", Reshape(blocks * scales, shape));
  b.Output("scales", scales);
}

TestOptions Greedily(DType dtype, const std::vector<int64_t>& shape) {
  return {.inputs = {{"x", RandomIntegers(dtype, shape, -9, 9)}}, .planner = PlanGreedily};
}

// From a part of one vector, through a part of a warp, to several warps.
TEST(Segments, ARowLeavesAScaleForEachOfItsBlocks) {
  for (auto [block, width] : {std::pair(2, 24), {32, 96}, {512, 1536}}) {
    Builder b;
    ScaleBlocks(b, b.Input("x", kF16, {11, width}), block);
    ExpectUnderEverySchedule(AllOf(MatchesReferenceExactly(), IsOneGroupWithSegmentsOf(block)), b,
                             Greedily(kF16, {11, width}));
  }
}

TEST(Segments, TheirResultsAreReducedInTurn) {
  Builder b;
  const Value x = b.Input("x", kF32, {5, 300, 16});
  const Value largest = ReduceMax(x, {2});
  b.Output("sum", ReduceSum(largest, {1}));
  b.Output("which", Reduce(Combiner::kArgMin, largest, {1}));
  b.Output("where", Reduce(Combiner::kArgMax, x, {2}));
  TestOptions options = Greedily(kF32, {5, 300, 16});
  options.target = SmallGpu();
  ExpectUnderEverySchedule(AllOf(MatchesReferenceExactly(), IsOneGroupWithSegmentsOf(16)), b,
                           options);
}

TEST(Segments, OneMayReadAnotherAndGiveAGatherItsIndices) {
  Builder b;
  const Value x = b.Input("x", kF32, {7, 12, 8});
  const Value centred = x - Reduce(Combiner::kMin, x, {1, 2}, kKeepDims);
  const Value places =
      Reduce(Combiner::kArgMax, Abs(centred - ReduceSum(centred, {2}, kKeepDims)), {2});
  b.Output("y", b.Add(op::Gather{{op::Gather::kIndexed}}, {b.Input("table", kF32, {8}), places}));
  ExpectUnderEverySchedule(AllOf(MatchesReferenceExactly(), IsOneGroupWithSegmentsOf(8)), b,
                           Greedily(kF32, {7, 12, 8}));
}

TEST(Segments, ARowMayHaveAnyNumberOfThem) {
  Builder b;
  const Expr rows = Expr::Symbol("rows", {0, 4096}, 1, 64);
  ScaleBlocks(b, b.Input("x", kF16, {rows, Expr::Symbol("blocks", {0, 64}, 1, 16) * 32}), 32);
  OpenProgram program(b.Build().value(), {.planner = PlanGreedily});
  ASSERT_THAT(program.compiled(), IsOneGroupWithSegmentsOf(32));
  for (auto [count, blocks] : {std::pair(64, 16), {3, 1}, {5, 61}, {2, 0}}) {
    EXPECT_THAT(program.RunAt({{"rows", count}, {"blocks", blocks}},
                              {{"x", RandomIntegers(kF16, {count, blocks * 32}, -9, 9)}}),
                MatchesReferenceExactly());
  }
}

}  // namespace
}  // namespace cinn_like
