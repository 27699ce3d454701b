// Each of the CPU's loop nests at a size that selects it, and the form of the code that it gives.
#include <cmath>
#include <string>

#include "absl/strings/match.h"
#include "hlir/window_ops.h"
#include "runtime/program/program.h"
#include "tests/cinn_like/kernel_harness.h"

namespace cinn_like {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

MATCHER_P(HasOneLoopNest, words, "") {
  const std::vector<PlannedLaunch>& launches = arg.plan.launches;
  return launches.size() == 1 && absl::StrContains(ToString(launches[0][0].schedule()), words);
}

MATCHER_P(HasCode, matcher, "") {
  const std::string& source = arg.program->kernels(0).source();
  const std::string own = source.substr(source.rfind("extern \"C\""));
  *result_listener << own;
  return ::testing::Matches(matcher)(own);
}

auto TakesWholeVectors() {
  return HasCode(AllOf(HasSubstr("load(&"), Not(HasSubstr("gather(")), Not(HasSubstr("scatter(")),
                       Not(HasSubstr("_strided("))));
}

auto IsRightWith(const char* words) {
  return AllOf(MatchesReference(), HasOneLoopNest(words), TakesWholeVectors());
}

Outcome OnCpu(const Builder& builder, NamedTensors inputs = {}) {
  return Execute(builder, {.target = HostCpu(), .inputs = std::move(inputs)});
}

Expr OpenSize(const char* name, int64_t typical) {
  return Expr::Symbol(name, {0, kMaxElements}, 1, typical);
}

TEST(CpuSchedule, ABroadcastOfOddLengthIsReadInRuns) {
  Builder b;
  b.Output("y", Gelu(b.Input("x", kF32, {3, 37, 1003}) * b.Input("scale", kF32, {37, 1}) +
                     b.Input("bias", kF32, {1003})));
  EXPECT_THAT(OnCpu(b), IsRightWith("rows, lanes across rows"));
}

TEST(CpuSchedule, OpenSizesTakeOneKernelOfWholeVectors) {
  Builder b;
  const Expr n = OpenSize("n", 500);
  b.Output("y",
           Softmax(b.Input("x", kF32, {OpenSize("rows", 64), n}) + b.Input("bias", kF32, {n}), -1));
  OpenProgram program(b.Build().value(), {.target = HostCpu()});
  ASSERT_THAT(program.compiled(), TakesWholeVectors());
  EXPECT_EQ(program.compiled().program->kernels_size(), 1);
  for (int length : {0, 1, 7, 16, 65, 500, 20011}) {
    for (int rows : {0, 1, 9})
      EXPECT_THAT(program.RunAt({{"rows", rows}, {"n", length}}), MatchesReference())
          << rows << " x " << length;
  }
}

TEST(CpuSchedule, SoftmaxKeepsItsExponentials) {
  Builder b;
  b.Output("y", Softmax(b.Input("x", kF32, {67, 1031}), -1));
  EXPECT_THAT(OnCpu(b), AllOf(IsRightWith("keeping values"), HasCode(HasSubstr("load(&out0["))));
}

TEST(CpuSchedule, TheRowsOfAMatrixVectorProductShareItsPrologue) {
  Builder b;
  const Expr length = OpenSize("length", 500);
  const Value x = Tanh(b.Input("x", kBF16, {length}) * Exp(b.Input("scale", kBF16, {})));
  b.Output("y", ReduceSum(b.Input("w", kBF16, {OpenSize("rows", 300), length}) * x, {1}));
  OpenProgram program(b.Build().value(), {.target = HostCpu()});
  ASSERT_THAT(program.compiled(), HasOneLoopNest("sharing values"));
  for (const auto& [rows, points] : {std::pair(301, 499), {1, 5}, {3, 20011}, {0, 9}, {9, 0}})
    EXPECT_THAT(program.RunAt({{"rows", rows}, {"length", points}}), MatchesReference())
        << rows << " x " << points;
}

TEST(CpuSchedule, AnExponentialBelowItsMaximumHasTheBitsOfAnyOther) {
  constexpr int64_t kCount = 100003;
  Tensor x(kF32, {kCount});
  for (int64_t i = 0; i < kCount; ++i)
    x.Set(i,
          Scalar::FromDouble(kF32, i == 1 ? -INFINITY : -140.0 * static_cast<double>(i) / kCount));
  Builder general, below;
  general.Output("y", Exp(general.Input("x", kF32, {kCount})));
  const Value row = below.Input("x", kF32, {kCount});
  below.Output("y", Exp(row - ReduceMax(row, {0})));
  const Outcome outcome = OnCpu(below, {{"x", x}});
  ASSERT_THAT(outcome, HasCode(HasSubstr("exp_below_zero")));
  EXPECT_EQ(outcome.outputs[0].tensor, OnCpu(general, {{"x", x}}).outputs[0].tensor);
}

TEST(CpuSchedule, ARowMadeOfPlanesIsReadAPlaneAtATime) {
  Builder b;
  b.Output("y", LayerNorm(b.Input("x", kF32, {5, 120, 19, 23}), {0, 2, 3}, 1e-5));
  EXPECT_THAT(OnCpu(b), IsRightWith("rows, lanes along rows"));
}

TEST(CpuSchedule, ARotationReadsEachHalfInWholeVectors) {
  Builder b;
  const Value x = b.Input("x", kF32, {33, 64});
  b.Output("y", x + Concat({-Slice(x, 1, 32, 32), Slice(x, 1, 0, 32)}, 1));
  EXPECT_THAT(OnCpu(b),
              AllOf(IsRightWith("lanes along rows"), HasCode(Not(HasSubstr("lanes_below")))));
}

TEST(CpuSchedule, AShortMiddleAxisIsALoopWithinEachVectorOfRows) {
  Builder b;
  b.Output("y", Softmax(b.Input("x", kF32, {7, 12, 133}), 1));
  EXPECT_THAT(OnCpu(b), IsRightWith("rows, lanes across rows"));
}

TEST(CpuSchedule, TheWindowsOfASmallImageAreNotGathered) {
  Builder b;
  const Value x = b.Input("x", kF16, {2, 2, 9, 7, 5});
  b.Output("y", MaxPoolPositions(x, Window(3, {.size = 3, .stride = 2})));
  EXPECT_THAT(OnCpu(b), AllOf(MatchesReference(), HasCode(Not(HasSubstr("gather(")))));
}

TEST(CpuSchedule, OneLongRowIsSplit) {
  Builder b;
  b.Output("y", LayerNorm(b.Input("x", kF32, {300007}), {0}, 1e-5));
  EXPECT_THAT(OnCpu(b), IsRightWith("points, lanes along rows"));
}

TEST(CpuSchedule, LongColumnsAreSplitAndReadInOrder) {
  Builder b;
  b.Output("y", LayerNorm(b.Input("x", kF32, {3001, 100}), {0}, 1e-5));
  EXPECT_THAT(OnCpu(b), IsRightWith("points, lanes across rows"));
}

TEST(CpuSchedule, RowsAndColumnsAreReducedInOneKernel) {
  Builder b;
  const Value x = b.Input("x", kF32, {523, 301});
  b.Output("rows", ReduceMax(x, {1}));
  b.Output("columns", ReduceSum(x, {0}));
  const Outcome outcome = OnCpu(b, {{"x", RandomIntegers(kF32, {523, 301}, -8, 8)}});
  ASSERT_THAT(outcome, AllOf(MatchesReferenceExactly(), IsRightWith("lanes along rows")));
  EXPECT_TRUE(outcome.plan.launches[0][0].group.folds_rows());
}

TEST(CpuSchedule, ATransposeGoesThroughATile) {
  Builder b;
  b.Output("y", Transpose(b.Input("x", kF32, {301, 403}), {1, 0}) + b.Input("z", kF32, {403, 301}));
  EXPECT_THAT(OnCpu(b), IsRightWith("transposing"));
}

TEST(CpuSchedule, TheValuesOfBlocksAreStreamedRatherThanTheirScales) {
  Builder b;
  const Value x = RmsNorm(b.Input("x", kF32, {8192, 32, 128}), {1, 2}, 1e-5);
  const Value most = ReduceMax(x * x, {2}, kKeepDims);
  b.Output("y", x / most);
  b.Output("scales", most * 0.5);
  EXPECT_THAT(CompileOnly(b, {.target = HostCpu()}), HasCode(HasSubstr("stream(&")));
}

TEST(CpuSchedule, OnlyWhatOutgrowsTheCachesIsStreamed) {
  for (int64_t size : {1 << 16, 1 << 24}) {
    Builder b;
    b.Output("y", -b.Input("x", kF32, {size}));
    EXPECT_EQ(
        ::testing::Value(CompileOnly(b, {.target = HostCpu()}), HasCode(HasSubstr("stream(&"))),
        size > 1 << 16);
  }
}

TEST(CpuSchedule, ManyTransposedLoadsAreNotEachTurnedInSquares) {
  Builder b;
  Value sum = b.Input("x", kF32, {64, 64});
  for (char name = 'a'; name < 'r'; ++name)
    sum = sum + Transpose(b.Input({name}, kF32, {64, 64}), {1, 0});
  b.Output("y", sum);
  const Outcome outcome = OnCpu(b);
  ASSERT_THAT(outcome, MatchesReference());
  EXPECT_FALSE(std::get<cpu::RowSchedule>(outcome.plan.launches.back()[0].schedule()).transposes);
}

TEST(CpuSchedule, AResultOfOpenSizeStaysInTheCaches) {
  Builder b;
  b.Output("y", -b.Input("x", kF32, {Expr::Symbol("n", {0, 1 << 26}, 1 << 10, 1 << 24)}));
  EXPECT_THAT(CompileOnly(b, {.target = HostCpu()}), HasCode(Not(HasSubstr("stream(&"))));
}

TEST(CpuSchedule, LongSumsOfEqualTermsStayAccurate) {
  for (const std::vector<int64_t>& axes : {std::vector<int64_t>{0}, {1}, {0, 1}}) {
    const std::vector<int64_t> shape =
        axes[0] == 0 ? std::vector<int64_t>{1 << 17, 16} : std::vector<int64_t>{8, 1 << 18};
    Builder b;
    b.Output("y", ReduceSum(b.Input("x", kF32, {shape.begin(), shape.end()}) * 0.1, axes));
    EXPECT_THAT(OnCpu(b, {{"x", RandomIntegers(kF32, shape, 1, 1)}}), MatchesReference());
  }
}

}  // namespace
}  // namespace cinn_like
