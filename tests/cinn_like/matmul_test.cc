#include "hlir/window_ops.h"
#include "passes/graph/passes.h"
#include "runtime/program/program.h"
#include "tests/cinn_like/dot_harness.h"

namespace cinn_like {
namespace {

using ::testing::AllOf;
using ::testing::TestWithParam;
using ::testing::Values;

// A [rows, columns] matrix, which may lie in memory the other way round.
Value Matrix(Builder& b, const std::string& name, DType dtype, int64_t rows, int64_t columns,
             bool turned = false) {
  return turned ? Transpose(b.Input(name, dtype, {columns, rows}), {1, 0})
                : b.Input(name, dtype, {rows, columns});
}

void ExpectExact(const Builder& b, const Tiling& tiling) {
  EXPECT_THAT(Execute(b, Tiled(tiling, SmallIntegers(b))),
              AllOf(MatchesReferenceExactly(), IsOneKernel(), RunsOn(tiling.instruction)))
      << tiling.ToString() << "\n"
      << ToString(b.graph());
}

class EachInstruction : public TestWithParam<Tiling> {
 protected:
  static DType dtype() { return GetParam().instruction == Tiling::kScalar ? kF32 : kF16; }
};

TEST_P(EachInstruction, MultipliesAllFourLayoutsWithRaggedEdgesAndNoBankConflicts) {
  for (int layout = 0; layout < 4; ++layout) {
    Builder b;
    b.Output("y", MatMul(Matrix(b, "a", dtype(), 136, 152, layout / 2 == 1),
                         Matrix(b, "b", dtype(), 152, 72, layout % 2 == 1)));
    EXPECT_THAT(
        Execute(b, Tiled(GetParam(), SmallIntegers(b))),
        AllOf(MatchesReferenceExactly(), RunsOn(GetParam().instruction), HasNoBankConflicts()))
        << layout;
  }
}

TEST_P(EachInstruction, TakesFewerAndMoreStepsThanItHasStages) {
  Tiling tiling = GetParam();
  for (auto [stages, k] : {std::pair(2, 328), {4, 8}, {5, 712}}) {
    tiling.stages = stages;
    Builder b;
    b.Output("y", MatMul(Matrix(b, "a", dtype(), 40, k), Matrix(b, "b", dtype(), k, 24)));
    ExpectExact(b, tiling);
  }
}

TEST_P(EachInstruction, BroadcastsBatchesAndReadsHeadsInPlace) {
  Builder b;
  const Value heads =
      Transpose(Slice(b.Input("x", dtype(), {2, 21, 4, 16}), 2, 1, 3), {0, 2, 1, 3});
  b.Output("y", MatMul(heads, b.Input("w", dtype(), {3, 16, 24})));
  ExpectExact(b, GetParam());
}

TEST_P(EachInstruction, TakesItsTilesInBandsWithALowerLastOne) {
  Tiling tiling = GetParam();
  tiling.band = 2;
  tiling.persistent_blocks = tiling.instruction == Tiling::kWarpgroup ? 4 : 0;
  Builder b;
  b.Output("y", MatMul(Matrix(b, "a", dtype(), 2 * tiling.m + 5, 136),
                       Matrix(b, "b", dtype(), 136, 2 * tiling.n + 8)));
  ExpectExact(b, tiling);
}

TEST_P(EachInstruction, StoresSeveralOutputsOfAnEpilogueInAnyOrder) {
  Builder b;
  const Value sum = MatMul(Matrix(b, "a", dtype(), 48, 32), Matrix(b, "b", dtype(), 32, 40)) +
                    b.Input("bias", dtype(), {40});
  b.Output("turned", Transpose(sum * b.Input("gain", dtype(), {48, 1}), {1, 0}));
  b.Output("positive", Less(ScalarLike(sum, 0), sum));
  b.Output("y", Cast(Relu(sum) + b.Input("residual", dtype(), {48, 40}), kF64));
  ExpectExact(b, GetParam());
}

TEST_P(EachInstruction, GivesAGatedUnitOneKernel) {
  Builder b;
  const Value x = Matrix(b, "x", dtype(), 70, 40);
  const Value gate = MatMul(x, Matrix(b, "gate", dtype(), 40, 88, true));
  b.Output("y", gate * Sigmoid(gate) * MatMul(x, Matrix(b, "up", dtype(), 40, 88, true)));
  EXPECT_THAT(Execute(b, Tiled(GetParam())), AllOf(MatchesReference(), IsOneKernel()));
}

TEST_P(EachInstruction, GivesSiblingsOfOtherWidthsOneLaunch) {
  Builder b;
  const Value x = Matrix(b, "x", dtype(), 70, 40);
  for (int width : {96, 32, 24})
    b.Output(absl::StrCat("y", width),
             MatMul(x, Matrix(b, absl::StrCat("w", width), dtype(), 40, width)));
  const Outcome outcome = Execute(b, Tiled(GetParam(), SmallIntegers(b)));
  EXPECT_THAT(outcome, MatchesReferenceExactly());
  if (!TestsTheCpu()) {
    EXPECT_EQ(outcome.plan.launches.size(), 1);
  }
}

TEST_P(EachInstruction, ConvolvesChannelsLastWithoutACopyOfTheWindows) {
  Builder b;
  const Value x = Transpose(b.Input("x", dtype(), {2, 9, 11, 16}), {0, 3, 1, 2});
  const Value w = Transpose(b.Input("w", dtype(), {24, 3, 3, 16}), {0, 3, 1, 2});
  b.Output("y", Transpose(Convolution(x, w, std::nullopt,
                                      {{.size = 3, .stride = 2, .before = 1, .after = 1},
                                       {.size = 3, .dilation = 2, .before = 2, .after = 0}}),
                          {0, 2, 3, 1}));
  ExpectExact(b, GetParam());
}

INSTANTIATE_TEST_SUITE_P(Matmul, EachInstruction, Values(kScalarTiles, kWarpTiles, kWarpgroupTiles),
                         [](const auto& info) {
                           return std::string(
                               std::array{"Scalar", "Warp", "Warpgroup"}[info.param.instruction]);
                         });

TEST(Matmul, TilesWhoseWidthIsNoMultipleOf64AreRightInEitherLayout) {
  for (auto [n, cluster, turned] :
       {std::tuple(96, 2, false), {160, 2, true}, {160, 1, false}, {224, 2, false}}) {
    Builder b;
    b.Output("y", MatMul(Matrix(b, "a", kF16, 200, 136), Matrix(b, "b", kF16, 136, 264, turned)));
    const Tiling tiling{Tiling::kWarpgroup,
                        128,
                        n,
                        64,
                        8,
                        1,
                        /*stages=*/2,
                        /*splits=*/1,
                        /*band=*/2,
                        /*persistent_blocks=*/2,
                        /*library=*/false,
                        /*teams=*/1,
                        cluster};
    EXPECT_THAT(Execute(b, Tiled(tiling, SmallIntegers(b))),
                AllOf(MatchesReferenceExactly(), HasNoBankConflicts()))
        << tiling.ToString();
  }
}

TEST(Matmul, TheLargestTilesAreRightInBfloat16) {
  Builder b;
  b.Output("y", MatMul(Matrix(b, "a", kBF16, 264, 200, true), Matrix(b, "b", kBF16, 200, 264)));
  ExpectExact(b, {Tiling::kWarp, 128, 128, 64, 2, 2});
  ExpectExact(b, {Tiling::kWarpgroup, 128, 256, 64, 8, 1, 4});
  ExpectExact(b, {Tiling::kWarpgroup, 256, 128, 64, 8, 1, 2});
  ExpectExact(b, {Tiling::kWarpgroup, 64, 192, 64, 4, 1, 2});
}

// Blocks get from one to three tiles, and a tile's steps do not fill the ring a whole number of
// times.
TEST(Matmul, PingPongAndClustersShareTheStagesInEitherLayout) {
  for (auto [consumers, cluster, turned] : {std::tuple(2, 1, true), {1, 2, true}, {2, 2, false}}) {
    Builder b;
    b.Output("y", MatMul(Matrix(b, "a", kF16, 200, 264), Matrix(b, "b", kF16, 264, 280, turned)));
    ExpectExact(b, {Tiling::kWarpgroup, 64, turned ? 64 : 128, 64, 4, 1, /*stages=*/3, /*splits=*/1,
                    /*band=*/2,
                    /*persistent_blocks=*/8, /*library=*/false, consumers, cluster});
  }
}

TEST(Matmul, AClusterSharesTheWeightsOfAConvolutionThatCopiesEightBytesAtATime) {
  Builder b;
  const Value x = Transpose(b.Input("x", kF16, {2, 11, 11, 4}), {0, 3, 1, 2});
  const Value w = Transpose(b.Input("w", kF16, {24, 4, 5, 4}), {0, 3, 1, 2});
  b.Output("y", Transpose(Convolution(x, w, std::nullopt,
                                      {{.size = 4, .before = 1, .after = 2},
                                       {.size = 5, .before = 2, .after = 2}}),
                          {0, 2, 3, 1}));
  ExpectExact(b, {Tiling::kWarpgroup, 64, 64, 64, 4, 1, /*stages=*/3, /*splits=*/1, /*band=*/2,
                  /*persistent_blocks=*/2, /*library=*/false, /*teams=*/2, /*cluster=*/2});
}

// Tiles of 96 columns have an odd number of patches for each store, and all pass an edge.
TEST(Matmul, TensorStoresTakeBiasedResultsInAnyOrderOfHeadsButNoResidual) {
  const Tiling tiling{.instruction = Tiling::kWarpgroup,
                      .m = 128,
                      .n = 96,
                      .k = 64,
                      .warps_m = 4,
                      .persistent_blocks = 3,
                      .consumers = 2};
  for (const bool has_residual : {false, true}) {
    Builder b;
    const Shape added = has_residual ? Shape{2, 3, 150, 104} : Shape{104};
    const Value h =
        MatMul(b.Input("a", kF16, {2, 3, 150, 24}), b.Input("b", kF16, {2, 3, 24, 104})) +
        b.Input("added", kF16, added);
    b.Output("h", h);
    b.Output("y", Transpose(Cast(h * 2, kBF16), {0, 2, 1, 3}));
    const Outcome outcome = Execute(b, Tiled(tiling, SmallIntegers(b)));
    ASSERT_THAT(outcome, AllOf(MatchesReferenceExactly(), IsOneKernel(), HasNoBankConflicts()));
    if (TestsTheCpu()) continue;
    EXPECT_EQ(absl::StrContains(outcome.program->kernels(0).ptx(), "stmatrix"), !has_residual);
  }
}

TEST(Matmul, RoundingForATensorStoreDoesNotSerialiseWgmma) {
  Builder b;
  const Value product = MatMul(b.Input("a", kF16, {4, 8, 128}), b.Input("b", kF16, {4, 128, 200}));
  b.Output("y", Cast(product, kF16) - b.Input("bias", kF16, {200}));
  const Outcome outcome =
      Execute(b, Tiled({Tiling::kWarpgroup, 128, 224, 64, 8, 1, 2}, SmallIntegers(b)));
  ASSERT_THAT(outcome, MatchesReferenceExactly());
  EXPECT_FALSE(absl::StrContains(outcome.program->kernels(0).ptx(), "serialised"));
}

TEST(Matmul, TensorStoresReachEveryMatrixOfAResultThatIsReadAsWords) {
  Builder b;
  const Value product = MatMul(b.Input("a", kBF16, {4, 64, 24}), b.Input("b", kBF16, {4, 24, 64}));
  b.Output("y", b.Add(op::Words{}, {product}));
  EXPECT_THAT(Execute(b, Tiled({Tiling::kWarpgroup, 64, 64, 64, 4, 1, 2}, SmallIntegers(b))),
              MatchesReferenceExactly());
}

TEST(Matmul, ManyOutputsStayWithinAKernelsParameters) {
  Builder b;
  const Value product = MatMul(b.Input("a", kF16, {64, 24}), b.Input("b", kF16, {24, 64}));
  for (int i = 0; i < 32; ++i) b.Output(absl::StrCat("y", i), product + (i + 1));
  EXPECT_THAT(Execute(b, Tiled({Tiling::kWarpgroup, 64, 64, 64, 4, 1, 2}, SmallIntegers(b))),
              MatchesReferenceExactly());
}

TEST(Matmul, OddSizesPassThroughRegistersOrNarrowCopies) {
  for (auto [m, n, k] : {std::array{37, 51, 67}, {38, 50, 66}, {2, 3, 2}}) {
    Builder b;
    b.Output("y", MatMul(Matrix(b, "a", kF16, m, k), Matrix(b, "b", kF16, k, n)));
    ExpectExact(b, kWarpTiles);
  }
}

TEST(Matmul, ScalarTilesTakeEveryOtherType) {
  for (DType dtype : {kF64, kI64, kI32, kI8}) {
    Builder b;
    b.Output("y", MatMul(Matrix(b, "a", dtype, 19, 76), Matrix(b, "b", dtype, 76, 36)));
    EXPECT_THAT(Execute(b, {.inputs = SmallIntegers(b)}),
                AllOf(MatchesReferenceExactly(), RunsOn(Tiling::kScalar)))
        << Name(dtype);
  }
}

TEST(Matmul, Float32IsExactUnlessTf32IsAskedFor) {
  for (int layout = 0; layout < 4; ++layout) {
    for (bool tf32 : {false, true}) {
      if (tf32 ? TestsTheCpu() : layout > 0) continue;
      Builder b;
      const std::vector<Value> operands = {Matrix(b, "a", kF32, 72, 100, layout / 2 == 1),
                                           Matrix(b, "b", kF32, 100, 40, layout % 2 == 1)};
      b.Output("y", b.Add(op::Dot{.tf32 = tf32}, operands));
      EXPECT_THAT(Execute(b, tf32 ? Tiled(kWarpTiles) : TestOptions()),
                  AllOf(MatchesReference(), RunsOn(tf32 ? Tiling::kWarp : Tiling::kScalar),
                        HasNoBankConflicts()))
          << layout;
    }
  }
}

TEST(Matmul, WidenedOperandsStillUseTensorCores) {
  Builder b;
  b.Output("y", MatMul(Cast(Matrix(b, "a", kF16, 40, 64), kF32),
                       Cast(Matrix(b, "b", kF16, 64, 24), kF32)));
  EXPECT_THAT(Execute(b, Tiled(kWarpTiles)),
              AllOf(MatchesReference(), IsOneKernel(), RunsOn(Tiling::kWarp)));
}

TEST(Matmul, ASplitSumIsTheSameOnEveryRunEvenIfABlockHasNoStep) {
  for (Tiling tiling : {kScalarTiles, kWarpTiles, kWarpgroupTiles}) {
    const DType dtype = tiling.instruction == Tiling::kScalar ? kF32 : kF16;
    tiling.splits = 4;
    Builder b;
    b.Output("y", Relu(MatMul(Matrix(b, "a", dtype, 70, 9 * tiling.k - 8),
                              Matrix(b, "b", dtype, 9 * tiling.k - 8, 40))));
    EXPECT_THAT(Execute(b, Tiled(tiling)), MatchesReference());
  }
}

TEST(Matmul, APrologueDequantisesWeightsInGroups) {
  Builder b;
  const Value weights =
      Cast(b.Input("w", kI8, {72, 5, 32}), kF16) * b.Input("scale", kF16, {72, 5, 1});
  b.Output("y",
           MatMul(Matrix(b, "x", kF16, 13, 160), Transpose(Reshape(weights, {72, 160}), {1, 0})));
  EXPECT_THAT(Execute(b, Tiled({Tiling::kWarp, 16, 64, 64, 1, 4})),
              AllOf(MatchesReference(), IsOneKernel(), HasNoBankConflicts()));
}

// exp(0) and 1/0 would add to the sums if the padding came before the prologue.
TEST(Matmul, TheEndOfASumIsPaddedAfterThePrologue) {
  Builder b;
  b.Output("y", MatMul(Exp(Matrix(b, "a", kF16, 20, 21)),
                       Reciprocal(Abs(Matrix(b, "b", kF16, 21, 18)) + 1)));
  EXPECT_THAT(Execute(b, Tiled(kWarpTiles)), AllOf(MatchesReference(), IsOneKernel()));
}

TEST(Matmul, APrologueGathersRowsAndReportsABadIndex) {
  Builder b;
  b.Output("y", MatMul(Gather(Matrix(b, "table", kF16, 50, 32), b.Input("ids", kI32, {19}), 0),
                       Matrix(b, "w", kF16, 32, 24)));
  EXPECT_THAT(Execute(b, Tiled(kWarpTiles, {{"ids", RandomIntegers(kI32, {19}, -50, 49)}})),
              AllOf(MatchesReference(), IsOneKernel()));
  EXPECT_THAT(
      Execute(b, Tiled(kWarpTiles, {{"ids", RandomIntegers(kI32, {19}, 50, 50)}})).status.message(),
      ::testing::HasSubstr("out of range"));
}

// On a GPU this runs cuBLASLt, and in the simulator its alternative.
TEST(Matmul, ANanStaysInItsRowThroughALibraryEpilogue) {
  if (TestsTheCpu()) GTEST_SKIP() << "cuBLASLt is for a GPU";
  Tensor a = RandomIntegers(kF16, {1024, 64}, -3, 3);
  a.Set(5, Scalar::FromDouble(kF16, std::nan("")));

  Builder b;
  b.Output("y", GeluTanh(MatMul(Matrix(b, "a", kF16, 1024, 64), Matrix(b, "b", kF16, 64, 64)) +
                         b.Input("bias", kF16, {64})));
  TestOptions options{.inputs = {{"a", a}}, .libraries = Libraries::kAllowed};
  options.edit_plan = [](Plan& plan) {
    TilingOf(plan.launches[0][0].schedules[0].schedule).library = true;
  };
  const Outcome outcome = Execute(b, options);
  ASSERT_THAT(outcome, MatchesReference());
  EXPECT_EQ(outcome.program->steps(0).variants(0).library().activation(),
            proto::MatmulCall::GELU_TANH);
}

TEST(Matmul, EveryRankedTilingIsRightOnASmallGpu) {
  Builder b;
  b.Output("y", MatMul(Matrix(b, "a", kF16, 45, 520), Matrix(b, "b", kF16, 520, 72)));
  ExpectUnderEverySchedule(MatchesReferenceExactly(), b,
                           {.target = SmallGpu(), .inputs = SmallIntegers(b)});
}

}  // namespace
}  // namespace cinn_like
