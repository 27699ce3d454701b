// Resident grids, on cards other than the one that they were planned for.
#include "tests/cinn_like/dot_harness.h"

namespace cinn_like {
namespace {

constexpr int kPlannedSms = 20;

// Its memory is so slow that traffic decides, as it does at full size.
Target PlannedGpu() {
  return WithCard(WithoutClusters(SmallGpu()), [](Gpu& gpu) {
    gpu.sm_count = kPlannedSms;
    gpu.shared_bytes_per_block = int64_t{64} << 10;
    gpu.dram_bandwidth /= 16;
  });
}

MATCHER_P(SpansTheGrid, residence, "") {
  return arg.exchange == Exchange::kGrid && arg.residence == residence;
}

// Only the simulator counts them, and on a GPU this holds of anything.
MATCHER_P2(RunsBlocks, least, most, "") {
  if (arg.counters.empty()) return true;
  *result_listener << "it ran " << arg.counters[0].blocks_run;
  return arg.counters[0].blocks_run >= least && arg.counters[0].blocks_run <= most;
}

class AnyCard : public ::testing::TestWithParam<int> {
 protected:
  TestOptions Options() const { return {.target = PlannedGpu(), .sms = sms()}; }
  TestOptions Spanning(Residence residence) const {
    TestOptions options = Options();
    options.edit_plan = [=](Plan& plan) {
      std::erase_if(plan.launches[0][0].schedules, [=](const RatedSchedule& rated) {
        return !::testing::Value(RowsOf(rated.schedule), SpansTheGrid(residence));
      });
      ASSERT_FALSE(plan.launches[0][0].schedules.empty());
    };
    return options;
  }
  int sms() const { return GetParam(); }
  auto IsRightOnHalfTheSmsOrMore() const {
    return AllOf(MatchesReference(), IsOneKernel(),
                 RunsBlocks(std::min(sms(), kPlannedSms) / 2 + 1, sms()));
  }

  Builder b_;
};

TEST_P(AnyCard, SumsAcrossRowsTakeEverySm) {
  const Value x = b_.Input("x", kF32, {700, 256});
  const Value centred = x - ReduceMax(x, {1}, kKeepDims);
  b_.Output("y", centred);
  b_.Output("columns", ReduceSum(centred, {0}));
  TestOptions options = Options();
  options.inputs = SmallIntegers(b_);
  const Outcome outcome = Execute(b_, options);
  ASSERT_THAT(outcome, AllOf(MatchesReferenceExactly(), IsOneKernel()));
  const int blocks = RowsOf(outcome.plan.launches[0][0].schedule()).blocks_per_sm *
                     std::min(sms(), kPlannedSms * 5 / 4);
  EXPECT_THAT(outcome, RunsBlocks(blocks, blocks));
}

TEST_P(AnyCard, WhatSharedMemoryCannotKeepOfARowIsReadAgain) {
  b_.Output("y", LayerNorm(b_.Input("x", kF16, {2, 100001}), {-1}, 1e-5));
  EXPECT_THAT(Execute(b_, Spanning(Residence::kShared)), IsRightOnHalfTheSmsOrMore());
}

TEST_P(AnyCard, AStreamedRowIsSharedByFewerBlocks) {
  b_.Output("y", Softmax(b_.Input("x", kF32, {3, 70001}), -1));
  EXPECT_THAT(Execute(b_, Spanning(Residence::kStreamed)), IsRightOnHalfTheSmsOrMore());
}

TEST_P(AnyCard, MoreRowsThanSmsGoInWaves) {
  b_.Output("y", LayerNorm(b_.Input("x", kF16, {10, 24576}), {-1}, 1e-5));
  EXPECT_THAT(Execute(b_, Spanning(Residence::kShared)), IsRightOnHalfTheSmsOrMore());
}

TEST_P(AnyCard, ChannelsLastAreRightAtAnyOpenLength) {
  const Expr pixels = Expr::Symbol("pixels", {1, 5120}, 1, 5000);
  b_.Output("y", LayerNorm(b_.Input("x", kF16, {pixels, 64}), {0}, 1e-5));
  OpenProgram program(b_.Build().value(), Spanning(Residence::kShared));
  for (int64_t size : {3, 5120})
    EXPECT_THAT(program.RunAt({{"pixels", size}}), MatchesReference()) << size;
}

TEST_P(AnyCard, PersistentBlocksTakeTurnsAtTheTilesOfAMatmul) {
  b_.Output("y", MatMul(b_.Input("a", kF16, {500, 72}), b_.Input("b", kF16, {72, 264})));
  for (auto [consumers, cluster] : {std::pair(1, 1), {2, 2}}) {
    TestOptions options = Tiled({Tiling::kWarpgroup, 64, 64, 64, 4, 1, /*stages=*/3, /*splits=*/1,
                                 /*band=*/2, kPlannedSms, /*library=*/false, consumers, cluster},
                                SmallIntegers(b_));
    std::get<Gpu>(options.target).sm_count = kPlannedSms;
    options.sms = sms();
    const int blocks = std::min(sms(), kPlannedSms * 5 / 4) / cluster * cluster;
    EXPECT_THAT(Execute(b_, options), AllOf(MatchesReferenceExactly(), RunsBlocks(blocks, blocks)));
  }
}

INSTANTIATE_TEST_SUITE_P(Sms, AnyCard, ::testing::Values(8, 17, 30),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace cinn_like
