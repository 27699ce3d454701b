// Reductions that run in the epilogue of a dot.
#include "tests/cinn_like/dot_harness.h"

namespace cinn_like {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::TestWithParam;
using ::testing::Values;

MATCHER_P(ReducesInItsDots, count, "") {
  size_t found = 0;
  for (const PlannedLaunch& launch : arg.plan.launches) {
    const auto reduces = [](const Stage& stage) {
      return stage.reduces_columns() || stage.reduces_matrix();
    };
    found += std::ranges::count_if(launch[0].group.stages, reduces);
  }
  *result_listener << found << " reductions do";
  return found == static_cast<size_t>(count);
}

Value Logits(Builder& b, DType dtype, Expr rows, Expr classes) {
  return MatMul(b.Input("x", dtype, {2, rows, 24}), b.Input("w", dtype, {2, 24, classes})) +
         b.Input("bias", dtype, {classes});
}

class EachReducingTiling : public TestWithParam<Tiling> {
 protected:
  static DType dtype() { return GetParam().instruction == Tiling::kScalar ? kF32 : kF16; }
};

// Whole numbers tie, and the first of equal ones must win across lanes, warps and tiles.
TEST_P(EachReducingTiling, TakesExtremesSumsAndPositions) {
  for (int64_t classes : {333, 520}) {
    Builder b;
    const Value logits = Logits(b, dtype(), 700, classes);
    b.Output("best", Reduce(Combiner::kArgMax, logits, {-1}));
    b.Output("least", Transpose(Reduce(Combiner::kMin, logits, {-1}) * 2, {1, 0}));
    b.Output("total", ReduceSum(Cast(logits, kF32), {-1}));
    EXPECT_THAT(Execute(b, Tiled(GetParam(), SmallIntegers(b))),
                AllOf(MatchesReferenceExactly(), ReducesInItsDots(3)));
  }
}

TEST_P(EachReducingTiling, ACrossEntropyStoresNoLogitsAndChecksItsTargets) {
  Builder b;
  const Value logits = Cast(Logits(b, dtype(), 1300, 1003), kF32);
  const Value targets = b.Input("targets", kI64, {2, 1300, 1});
  b.Output("loss",
           b.Add(op::Gather{{0, 1, op::Gather::kIndexed}}, {LogSoftmax(logits, -1), targets}));
  const auto run = [&](int64_t most) {
    NamedTensors inputs = SmallIntegers(b);
    inputs.back().tensor = RandomIntegers(kI64, {2, 1300, 1}, -1003, most);
    return Execute(b, Tiled(GetParam(), inputs));
  };
  EXPECT_THAT(run(1002), AllOf(MatchesReference(), ReducesInItsDots(2)));
  EXPECT_FALSE(run(2000).status.ok());
}

TEST_P(EachReducingTiling, FoldsTheRowsResultsInTurn) {
  for (auto [rows, classes] : {std::pair(2100, 333), {20, 40}}) {
    Builder b;
    const Value most = Cast(ReduceMax(Logits(b, dtype(), rows, classes), {-1}), kF32);
    b.Output("total", ReduceSum(most, {-1}) + 1);
    b.Output("worst", Reduce(Combiner::kArgMin, most, {-1}));
    EXPECT_THAT(Execute(b, Tiled(GetParam(), SmallIntegers(b))),
                AllOf(MatchesReferenceExactly(), ReducesInItsDots(3), IsOneKernel()));
  }
}

TEST_P(EachReducingTiling, NormalizesRowsThatFitATile) {
  Builder b;
  const Value h = Logits(b, dtype(), 700, 29) + b.Input("residual", dtype(), {2, 700, 29});
  b.Output("y", LayerNorm(h, {2}, 1e-5) * b.Input("gamma", dtype(), {29}));
  b.Output("h", h);
  EXPECT_THAT(Execute(b, Tiled(GetParam(), SmallIntegers(b))),
              AllOf(MatchesReference(), ReducesInItsDots(2), IsOneKernel()));
}

// clang-format off
INSTANTIATE_TEST_SUITE_P(, EachReducingTiling, Values(
    kScalarTiles,
    Tiling{Tiling::kWarp, 64, 64, 32, 2, 2, /*stages=*/2, /*splits=*/2}));
// clang-format on

TEST(DotReduction, FollowsASumThatWarpgroupsSplit) {
  Builder b;
  const Value product = MatMul(b.Input("x", kF16, {150, 264}), b.Input("w", kF16, {264, 72}));
  b.Output("y", ReduceMax(product, {1}));
  EXPECT_THAT(Execute(b, Tiled({Tiling::kWarpgroup, 128, 64, 64, 8, 1, /*stages=*/2, /*splits=*/2},
                               SmallIntegers(b))),
              AllOf(MatchesReferenceExactly(), ReducesInItsDots(1), IsOneKernel()));
}

TEST(DotReduction, RunsUnderEveryScheduleAndBesideAStore) {
  Builder b;
  const Value logits = Logits(b, kF16, 512, 520);
  b.Output("logits", logits);
  b.Output("most", ReduceMax(logits, {-1}));
  ExpectUnderEverySchedule(AllOf(MatchesReferenceExactly(), ReducesInItsDots(1)), b,
                           {.inputs = SmallIntegers(b)});
}

TEST(DotReduction, TakesAGatherBesideALogSumUnlessRowsAreLeftUnused) {
  const auto loss = [](Builder& b) {
    const Value logits = Logits(b, kF32, 1300, 520);
    const Value targets = b.Input("targets", kI64, {2, 1300, 1});
    const Value most = ReduceMax(logits, {-1}, kKeepDims);
    return most + Log(ReduceSum(Exp(logits - most), {-1}, kKeepDims)) -
           b.Add(op::Gather{{0, 1, op::Gather::kIndexed}}, {logits, targets});
  };
  Builder whole;
  whole.Output("loss", loss(whole));
  const Tensor targets = RandomIntegers(kI64, {2, 1300, 1}, 0, 519);
  EXPECT_THAT(Execute(whole, {.inputs = {{"targets", targets}}}),
              AllOf(MatchesReference(), ReducesInItsDots(2)));
  Builder cut;
  cut.Output("loss", Slice(loss(cut), 1, 1, 1299));
  EXPECT_THAT(CompileOnly(cut), ReducesInItsDots(1));
}

TEST(DotReduction, RunsInPersistentWarpgroups) {
  Builder b;
  b.Output("best", Reduce(Combiner::kArgMin, Logits(b, kF16, 2048, 520), {-1}));
  for (int consumers : {1, 2}) {
    const Tiling tiling{.instruction = Tiling::kWarpgroup,
                        .m = 128,
                        .n = 64,
                        .k = 64,
                        .warps_m = 8 / consumers,
                        .band = 2,
                        .persistent_blocks = 4,
                        .consumers = consumers,
                        .cluster = 2};
    EXPECT_THAT(Execute(b, Tiled(tiling, SmallIntegers(b))),
                AllOf(MatchesReferenceExactly(), ReducesInItsDots(1)));
  }
}

TEST(DotReduction, DoesNotSerialiseTheLoopWhoseSumsItRounds) {
  Builder b;
  b.Output(
      "most",
      ReduceMax(MatMul(b.Input("x", kF16, {4096, 1024}), b.Input("w", kF16, {1024, 32000})), {-1}));
  const Outcome outcome = CompileOnly(b, {.target = H100()});
  ASSERT_THAT(outcome, AllOf(ReducesInItsDots(1), IsOneKernel()));
  EXPECT_THAT(outcome.program->kernels(0).ptx(),
              AllOf(HasSubstr("wgmma"), Not(HasSubstr("serialised"))));
}

TEST(DotReduction, TakesOpenSizes) {
  Builder b;
  const Value logits = Logits(b, kF32, Expr::Symbol("rows", {0, 4096}, 1, 1024),
                              Expr::Symbol("classes", {1, 9000}, 1, 4096));
  b.Output("most", ReduceMax(logits, {-1}));
  OpenProgram program(b.graph());
  EXPECT_THAT(program.compiled(), ReducesInItsDots(1));
  for (auto [rows, classes] : {std::pair(70, 700), {1, 1}, {0, 5}})
    EXPECT_THAT(program.RunAt({{"rows", rows}, {"classes", classes}}), MatchesReference());
}

TEST(DotReduction, AClusterHoldsWholeRows) {
  Builder b;
  const Value h = Logits(b, kF16, 4000, 328);
  b.Output("y", Softmax(h * 0.125, -1));
  b.Output("most", ReduceMax(h, {-1}));
  const Tiling tiling{.instruction = Tiling::kWarpgroup,
                      .m = 128,
                      .n = 128,
                      .k = 64,
                      .warps_m = 8,
                      .cluster = 3,
                      .side_by_side = true};
  TestOptions options = Tiled(tiling, SmallIntegers(b));
  EXPECT_THAT(Execute(b, options), AllOf(MatchesReference(), IsOneKernel(), HasNoBankConflicts()));
}

// Clusters of 4 multicast their rows, and those of 3 cannot. Each takes up to five tiles in turn.
TEST(DotReduction, PersistentClustersNormalizeTheirRowsInTurn) {
  for (auto [cluster, consumers] : {std::pair(4, 1), {4, 2}, {3, 2}}) {
    Builder b;
    const int64_t width = 64 * cluster - 8;
    const Value h = Logits(b, kF16, 1100, width) + b.Input("residual", kF16, {2, 1100, width});
    b.Output("y", LayerNorm(h, {2}, 1e-5) * b.Input("gamma", kF16, {width}));
    const Tiling tiling{.instruction = Tiling::kWarpgroup,
                        .m = 128,
                        .n = 64,
                        .k = 64,
                        .warps_m = 8 / consumers,
                        .persistent_blocks = 4 * cluster,
                        .consumers = consumers,
                        .cluster = cluster,
                        .side_by_side = true};
    const Outcome outcome = Execute(b, Tiled(tiling, SmallIntegers(b)));
    ASSERT_THAT(outcome, AllOf(MatchesReference(), IsOneKernel(), HasNoBankConflicts()));
    if (TestsTheCpu()) continue;
    EXPECT_EQ(absl::StrContains(outcome.program->kernels(0).ptx(), "multicast"), cluster == 4);
  }
}

// The transposed tile has 16 rows, which four blocks cannot share out.
TEST(DotReduction, AClusterNormalizesALowRankUpdateWithATransposedLeftOperand) {
  Builder b;
  const Value update =
      MatMul(Transpose(b.Input("t", kF16, {16, 136}), {1, 0}), b.Input("up", kF16, {16, 256}));
  const Value h = MatMul(b.Input("x", kF16, {136, 64}), b.Input("w", kF16, {64, 256})) + update;
  b.Output("y", LayerNorm(h, {1}, 1e-5));
  const Tiling tiling{.instruction = Tiling::kWarpgroup,
                      .m = 64,
                      .n = 64,
                      .k = 64,
                      .warps_m = 4,
                      .persistent_blocks = 8,
                      .cluster = 4,
                      .side_by_side = true};
  EXPECT_THAT(Execute(b, Tiled(tiling, SmallIntegers(b))), MatchesReference());
}

TEST(DotReduction, AHiddenEpilogueTakesNothingOffTheTimeOfTheTensorCores) {
  constexpr int64_t kRows = 16384, kWidth = 1024;
  Builder b;
  const Value h = MatMul(b.Input("x", kF16, {kRows, kWidth}), b.Input("w", kF16, {kWidth, kWidth}));
  b.Output("y", LayerNorm(h, {1}, 1e-5));
  const Gpu target = H100();
  const Plan plan = CompileOnly(b, {.target = target}).plan;
  ASSERT_EQ(plan.launches.size(), 1);
  const double least =
      kRows * kWidth * kWidth / (target.sm_count * target.sm_tensor_rate * cuda::kPeakShare);
  for (const RatedSchedule& rated : cuda::RateEveryTileShape(plan.launches[0][0].group, target))
    EXPECT_GE(rated.estimate.throughput_microseconds, least * 0.999) << ToString(rated.schedule);
}

// Its mean alone could run in the tiles, but the norm would then read the rows twice.
TEST(DotReduction, ANormOfRowsTooLongToHoldKeepsItsOwnStatistics) {
  Builder b;
  b.Output("y", Softmax(LayerNorm(Logits(b, kF16, 2048, 8192), {2}, 1e-5), -1));
  EXPECT_THAT(CompileOnly(b), ReducesInItsDots(0));
}

}  // namespace
}  // namespace cinn_like
