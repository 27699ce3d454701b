// Each schedule at a size that selects it. These also run under compute-sanitizer: keep them small.
#include "tests/cinn_like/kernel_harness.h"

namespace cinn_like {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::SizeIs;

MATCHER_P(KeepsRows, residence, "") { return arg.residence == residence; }
MATCHER_P(Exchanges, exchange, "") { return arg.exchange == exchange; }
MATCHER_P2(HasThreadsPerRow, least, most, "") {
  return arg.inner.threads >= least && arg.inner.threads <= most && arg.inner.blocks == 1;
}
MATCHER_P(HasLanesAlongRows, lanes, "") { return arg.rows.vector == lanes; }
MATCHER_P(HasLanesWithinARow, lanes, "") { return arg.inner.vector == lanes; }
MATCHER(RunsAcrossColumns, "") { return arg.rows_fastest && arg.rows.threads > 1; }

::testing::Matcher<const Outcome&> IsRightWith(
    const ::testing::Matcher<const RowSchedule&>& schedule) {
  return AllOf(MatchesReference(), IsOneKernel(schedule));
}

Outcome RunSoftmax(DType type, Shape shape, int axis, Target target) {
  Builder b;
  b.Output("y", Softmax(b.Input("x", type, std::move(shape)), axis));
  return Execute(b, {.target = target});
}

Outcome RunLayerNorm(DType type, Shape shape, const std::vector<int64_t>& axes, Target target) {
  Builder b;
  b.Output("y", LayerNorm(b.Input("x", type, std::move(shape)), axes, 1e-5));
  return Execute(b, {.target = target});
}

Outcome RunSum(DType type, const std::vector<int64_t>& shape, const std::vector<int64_t>& axes) {
  Builder b;
  b.Output("y", ReduceSum(Cast(b.Input("x", type, {shape.begin(), shape.end()}), kF32), axes));
  return Execute(b, {.target = SmallGpu(), .inputs = {{"x", RandomIntegers(type, shape, -8, 8)}}});
}

// Its memory is so slow that traffic decides, as it does at full size.
Target SlowGpuWithoutClusters() {
  return WithCard(WithoutClusters(SmallGpu()), [](Gpu& gpu) { gpu.dram_bandwidth /= 16; });
}

// The one group of a graph that fused whole.
const ScheduledGroup& OnlyGroup(const Outcome& outcome) { return outcome.plan.launches[0][0]; }

TEST(Schedule, PointwiseIsVectorizedUpToAPartialLastTile) {
  Builder b;
  b.Output("y", Gelu(b.Input("x", kF16, {9001}) + b.Input("bias", kF16, {9001})));
  EXPECT_THAT(Execute(b), IsRightWith(HasLanesAlongRows(8)));
}

TEST(Schedule, PointwiseReadsBroadcastOperands) {
  Builder b;
  b.Output("y", b.Input("x", kF32, {3, 37, 24}) * b.Input("scale", kF32, {37, 1}) +
                    b.Input("bias", kF32, {24}));
  EXPECT_THAT(Execute(b), IsRightWith(HasLanesAlongRows(4)));
}

TEST(Schedule, ShortRowsShareAWarp) {
  EXPECT_THAT(RunSoftmax(kF16, {333, 64}, -1, SmallGpu()),
              IsRightWith(AllOf(HasThreadsPerRow(2, 16), KeepsRows(Residence::kRegisters))));
}

TEST(Schedule, ARowStaysInAWarpsRegisters) {
  EXPECT_THAT(RunLayerNorm(kF16, {203, 768}, {-1}, SmallGpu()),
              IsRightWith(AllOf(HasThreadsPerRow(32, 32), KeepsRows(Residence::kRegisters))));
}

TEST(Schedule, ARowStaysInABlocksRegisters) {
  EXPECT_THAT(RunLayerNorm(kF32, {19, 4000}, {-1}, SmallGpu()),
              IsRightWith(AllOf(HasThreadsPerRow(64, 1024), KeepsRows(Residence::kRegisters))));
}

TEST(Schedule, VeryShortRowsLeaveNoThreadIdle) {
  for (int length : {2, 3, 7}) {
    EXPECT_THAT(RunSoftmax(kF32, {4099, length}, -1, SmallGpu()),
                IsRightWith(HasThreadsPerRow(1, 8)));
  }
}

TEST(Schedule, RowsOfOddLengthAreVectorized) {
  EXPECT_THAT(RunSoftmax(kF16, {67, 1031}, -1, SmallGpu()), IsRightWith(HasLanesWithinARow(8)));
}

TEST(Schedule, ARowTooLongForRegistersStaysInSharedMemory) {
  Builder b;
  b.Output("y", Softmax(Cast(b.Input("x", kI8, {8, 80001}), kF16) / 32, -1));
  const Target target =
      WithCard(SlowGpuWithoutClusters(), [](Gpu& gpu) { gpu.shared_bytes_per_block = 99 << 10; });
  EXPECT_THAT(Execute(b, {.target = target}),
              IsRightWith(AllOf(KeepsRows(Residence::kShared), Exchanges(Exchange::kNone))));
}

TEST(Schedule, ARowThatFitsNowhereIsReadAgain) {
  EXPECT_THAT(RunSoftmax(kF32, {8, 70001}, -1, WithoutClusters(SmallGpu())),
              IsRightWith(KeepsRows(Residence::kStreamed)));
}

TEST(Schedule, ALongRowSpansACluster) {
  if (CardOf(TestGpu()).max_cluster == 1) GTEST_SKIP() << "this GPU has no clusters";
  EXPECT_THAT(RunSoftmax(kF16, {2, 50257}, -1, TestGpu()),
              IsRightWith(Exchanges(Exchange::kCluster)));
}

TEST(Schedule, WithoutClustersALongRowSpansTheGrid) {
  EXPECT_THAT(RunLayerNorm(kF16, {1, 90001}, {-1}, SlowGpuWithoutClusters()),
              IsRightWith(AllOf(Exchanges(Exchange::kGrid), KeepsRows(Residence::kShared))));
}

TEST(Schedule, OuterAxesSpanTheGridInWavesOfChannels) {
  const Outcome outcome = RunLayerNorm(kF32, {45, 3, 1000}, {0, 2}, SlowGpuWithoutClusters());
  ASSERT_THAT(outcome,
              IsRightWith(AllOf(Exchanges(Exchange::kGrid), KeepsRows(Residence::kShared))));
  if (TestsTheCpu()) return;
  const RowSchedule& schedule = RowsOf(OnlyGroup(outcome).schedule());
  EXPECT_LT(schedule.rows.blocks * schedule.rows_per_block(), 3);
}

TEST(Schedule, ChannelsLastSpanTheGrid) {
  EXPECT_THAT(RunLayerNorm(kF16, {1900, 60}, {0}, WithoutClusters(SmallGpu())),
              IsRightWith(AllOf(Exchanges(Exchange::kGrid), RunsAcrossColumns())));
}

TEST(Schedule, ColumnsAreReducedSideBySide) {
  EXPECT_THAT(RunSum(kF16, {77, 2056}, {0}),
              IsRightWith(AllOf(RunsAcrossColumns(), Exchanges(Exchange::kNone))));
}

TEST(Schedule, AMiddleAxisIsReducedAsColumns) {
  EXPECT_THAT(RunSoftmax(kF32, {7, 45, 132}, 1, SmallGpu()), IsRightWith(RunsAcrossColumns()));
}

TEST(Schedule, LongColumnsAreSplitAndFinishedByTheLastBlock) {
  EXPECT_THAT(RunSum(kF32, {6001, 36}, {0}),
              IsRightWith(AllOf(RunsAcrossColumns(), Exchanges(Exchange::kLastBlock))));
}

TEST(Schedule, LongRowsAreSplitAndFinishedByTheLastBlock) {
  EXPECT_THAT(RunSum(kF32, {2, 150001}, {1}), IsRightWith(Exchanges(Exchange::kLastBlock)));
}

TEST(Schedule, AWholeTensorIsReducedInOneLaunch) {
  EXPECT_THAT(RunSum(kF32, {301, 997}, {0, 1}), IsRightWith(Exchanges(Exchange::kLastBlock)));
}

TEST(Schedule, RowsAndColumnsAreReducedInOneKernel) {
  Builder b;
  const Value x = b.Input("x", kF32, {517, 520});
  const Value centred = x - ReduceMean(x, {1}, kKeepDims);
  b.Output("y", centred);
  b.Output("columns", ReduceSum(centred * x, {0}) * 0.5);
  const Outcome outcome = Execute(b, {.target = SmallGpu()});
  ASSERT_THAT(outcome, AllOf(MatchesReference(), IsOneKernel()));
  EXPECT_TRUE(OnlyGroup(outcome).group.folds_rows());
}

void AddWideNormBackward(Builder& b, int64_t rows) {
  const Value x = Cast(b.Input("x", kF16, {rows, 12288}), kF32);
  const Value dy = Cast(b.Input("dy", kF16, {rows, 12288}), kF32);
  const Value scaled = dy * Cast(b.Input("gamma", kF16, {12288}), kF32);
  b.Output("dx", Cast(scaled - ReduceMean(scaled, {1}, kKeepDims) -
                          x * ReduceMean(scaled * x, {1}, kKeepDims),
                      kF16));
  b.Output("dgamma", ReduceSum(dy * x, {0}));
  b.Output("dbeta", ReduceSum(dy, {0}));
}

TEST(Schedule, ALongRowBesideItsColumnSumsDoesNotSpill) {
  Builder few, many;
  AddWideNormBackward(few, 70);
  EXPECT_THAT(Execute(few, {.target = SmallGpu()}), AllOf(MatchesReference(), IsOneKernel()));
  AddWideNormBackward(many, 16384);
  const Outcome outcome = CompileOnly(many, {.target = H100()});
  ASSERT_THAT(outcome, IsOneKernel());
  EXPECT_EQ(outcome.program->kernels(0).spill_bytes(), 0);
}

TEST(Schedule, RowsAndTheirTotalAreReducedInOneKernel) {
  Builder b;
  const Value losses = LogSoftmax(b.Input("x", kF32, {131, 1001}), -1);
  b.Output("y", losses);
  b.Output("mean", ReduceMean(losses, {0, 1}));
  const Outcome outcome = Execute(b, {.target = SmallGpu()});
  ASSERT_THAT(outcome, AllOf(MatchesReference(), IsOneKernel()));
  EXPECT_TRUE(OnlyGroup(outcome).group.folds_rows());
}

Outcome RunTransposeAdd(DType type, int rows, int columns) {
  Builder b;
  b.Output("y", Transpose(b.Input("x", type, {2, rows, columns}), {0, 2, 1}) +
                    b.Input("z", type, {2, columns, rows}));
  return Execute(b, {.target = SmallGpu()});
}

TEST(Schedule, AnAlignedTransposeIsTiledWithVectorsBothWays) {
  EXPECT_THAT(RunTransposeAdd(kF16, 136, 200),
              IsRightWith(AllOf(HasLanesAlongRows(8), HasLanesWithinARow(8))));
}

TEST(Schedule, AnOddTransposeIsTiled) {
  if (TestsTheCpu()) GTEST_SKIP();
  const Outcome outcome = RunTransposeAdd(kF32, 131, 67);
  ASSERT_THAT(outcome, AllOf(MatchesReference(), IsOneKernel()));
  EXPECT_EQ(OnlyGroup(outcome).group.length, 131);
  EXPECT_GT(RowsOf(OnlyGroup(outcome).schedule()).rows_per_block(), 1);
}

TEST(Schedule, ATransposeSharesAKernelWithAReduction) {
  Builder b;
  const Value sum =
      Transpose(b.Input("x", kF32, {72, 1004}), {1, 0}) + b.Input("z", kF32, {1004, 72});
  b.Output("y", sum);
  b.Output("largest", ReduceMax(sum, {1}));
  EXPECT_THAT(Execute(b, {.target = SmallGpu()}), AllOf(MatchesReferenceExactly(), IsOneKernel()));
}

TEST(Schedule, IndependentGroupsOfDifferentSizesShareALaunch) {
  if (TestsTheCpu()) GTEST_SKIP();
  Builder b;
  b.Output("pointwise", Exp(b.Input("a", kF16, {5003})));
  b.Output("rows", Softmax(b.Input("b", kF32, {9, 700}), -1));
  b.Output("columns", ReduceMax(b.Input("c", kF32, {50, 70}), {0}));
  b.Output("scalar", b.Input("d", kI32, {}) + 1);
  const Outcome outcome = Execute(b);
  EXPECT_THAT(outcome, MatchesReference());
  EXPECT_THAT(outcome.plan.launches, ElementsAre(SizeIs(4)));
}

TEST(Schedule, TheGeneralScheduleRunsAnyGroup) {
  if (TestsTheCpu()) GTEST_SKIP();
  Builder b;
  b.Output("y", Softmax(LayerNorm(b.Input("x", kF32, {5, 701, 3}), {1}, 1e-5), 1));
  const RowSchedule general{.rows = {.blocks = 15}, .inner = {.threads = 256}};
  const auto keep_general = [&](Plan& plan) {
    std::erase_if(plan.launches[0][0].schedules,
                  [&](const RatedSchedule& rated) { return rated.schedule != Schedule(general); });
    ASSERT_THAT(plan.launches[0][0].schedules, SizeIs(1));
  };
  EXPECT_THAT(Execute(b, {.edit_plan = keep_general}), IsRightWith(general));
}

}  // namespace
}  // namespace cinn_like
