// Depthwise convolutions and pools, whose neighbouring windows share their loads.
#include <tuple>

#include "hlir/reference/evaluate.h"
#include "hlir/window_ops.h"
#include "passes/cpu/runs.h"
#include "tests/cinn_like/kernel_harness.h"
#include "tests/cinn_like/schedule_records.h"

namespace cinn_like {
namespace {

using ::testing::AllOf;

Value PixelsInput(Builder& b, DType dtype, const Shape& shape) {
  return Transpose(b.Input("x", dtype, shape), {0, 3, 1, 2});
}

Value ConvolvedDepthwise(Value x, Value weights, int64_t stride) {
  const int64_t channels = x.shape()[1].value(), size = weights.shape()[2].value();
  const WindowAxis axis{.size = size, .stride = stride, .before = size / 2, .after = size / 2};
  return Transpose(Convolution(x, weights, std::nullopt, {axis, axis}, channels), {0, 2, 3, 1});
}

Value ConvolvedDepthwise(Value x, int64_t size, int64_t stride = 1) {
  const Tensor weights = RandomIntegers(x.dtype(), {x.shape()[1].value(), 1, size, size}, -3, 3);
  return ConvolvedDepthwise(x, x.builder().Constant(weights), stride);
}

// The window's side, its stride, the image's width, and the channels.
using DepthwiseWindows = ::testing::TestWithParam<std::tuple<int, int, int, int>>;

TEST_P(DepthwiseWindows, SumExactlyInOneKernel) {
  const auto [size, stride, width, channels] = GetParam();
  const std::vector<int64_t> shape = {2, 17 * stride, width, channels};
  Builder b;
  b.Output("y",
           ConvolvedDepthwise(PixelsInput(b, kF32, {shape.begin(), shape.end()}), size, stride));
  EXPECT_THAT(Execute(b, {.inputs = {{"x", RandomIntegers(kF32, shape, -9, 9)}}}),
              AllOf(MatchesReferenceExactly(), IsOneKernel()));
}

TEST_P(DepthwiseWindows, SumExactlyWithWeightsThatAreInputs) {
  const auto [size, stride, width, channels] = GetParam();
  const std::vector<int64_t> shape = {2, 7 * stride, width, channels};
  const std::vector<int64_t> taps = {channels, 1, size, size};
  for (const DType dtype : {kF32, kF16}) {
    Builder b;
    b.Output("y", ConvolvedDepthwise(PixelsInput(b, dtype, {shape.begin(), shape.end()}),
                                     b.Input("w", dtype, {taps.begin(), taps.end()}), stride));
    EXPECT_THAT(Execute(b, {.inputs = {{"x", RandomIntegers(dtype, shape, -9, 9)},
                                       {"w", RandomIntegers(dtype, taps, -3, 3)}}}),
                MatchesReferenceExactly());
  }
}

INSTANTIATE_TEST_SUITE_P(Sizes, DepthwiseWindows,
                         ::testing::Values(std::tuple(3, 1, 24, 48), std::tuple(5, 1, 27, 37),
                                           std::tuple(3, 2, 56, 40), std::tuple(7, 1, 16, 64),
                                           std::tuple(5, 1, 14, 202)));

TEST(Windows, ANormOverTheChannelsJoinsThem) {
  Builder b;
  b.Output("y", LayerNorm(ConvolvedDepthwise(PixelsInput(b, kF16, {2, 16, 16, 64}), 5), {-1}, 1e-5,
                          b.Input("scale", kF16, {64})));
  EXPECT_THAT(Execute(b), AllOf(MatchesReference(), IsOneKernel()));
}

TEST(Windows, AWeightsGradientThatIsWrittenAsAConvolutionIsOneKernel) {
  for (const int64_t stride : {1, 2}) {
    Builder b;
    const int64_t side = 11 / stride + 1;
    const auto by_channel = [&](const char* name, const Shape& shape) {
      return Transpose(b.Input(name, kF32, shape), {3, 0, 1, 2});
    };
    const Value x = by_channel("x", {3, 12, 12, 16}), dy = by_channel("dy", {3, side, side, 8});
    const WindowAxis axis{.size = side, .dilation = stride, .before = 1, .after = 2 - stride};
    const Value dw = Convolution(x, dy, std::nullopt, {axis, axis});
    b.Output("dw", Transpose(dw, {1, 2, 3, 0}));
    EXPECT_THAT(Execute(b), AllOf(MatchesReference(), IsOneKernel()));
    // A copy has no such layout, and so is convolved as it is written.
    b.Output("plain", Convolution(Map(ScalarOp::kCopy, {x}), dy, std::nullopt, {axis, axis}));
    b.Output("rewritten", dw);
    const NamedTensors results =
        Evaluate(b.Build().value(), {{"x", RandomIntegers(kF32, {3, 12, 12, 16}, -3, 3)},
                                     {"dy", RandomIntegers(kF32, {3, side, side, 8}, -3, 3)}})
            .value();
    EXPECT_TRUE(results[1].tensor == results[2].tensor);
  }
}

TEST(Windows, APoolPadsWithTheLowestValue) {
  Builder b;
  const WindowAxis axis{.size = 3, .before = 1, .after = 1};
  b.Output("y",
           Transpose(MaxPool(PixelsInput(b, kF32, {2, 20, 28, 32}), {axis, axis}), {0, 2, 3, 1}));
  EXPECT_THAT(Execute(b, {.inputs = {{"x", RandomIntegers(kF32, {2, 20, 28, 32}, -99, -1)}}}),
              AllOf(MatchesReferenceExactly(), IsOneKernel()));
}

TEST(Windows, AThreadTakesNeighbouringPixels) {
  Builder b;
  b.Output("y", ConvolvedDepthwise(PixelsInput(b, kF16, {64, 56, 56, 96}), 5));
  const Outcome outcome = CompileOnly(b, {.target = H100()});
  ASSERT_EQ(outcome.plan.launches.size(), 1);
  EXPECT_GE(RowsOf(outcome.plan.launches[0][0].schedule()).rows.vector, 4);
}

TEST(Windows, TapsThatAreInputsPassThroughSharedMemory) {
  if (TestsTheCpu()) GTEST_SKIP() << "a CPU has none";
  Builder b;
  b.Output("y", ConvolvedDepthwise(PixelsInput(b, kF16, {16, 14, 14, 200}),
                                   b.Input("w", kF16, {200, 1, 3, 3}), /*stride=*/1));
  const Outcome outcome = Execute(b);
  ASSERT_THAT(outcome, AllOf(MatchesReference(), IsOneKernel()));
  const cuda::RowSchedule& schedule = RowsOf(outcome.plan.launches[0][0].schedule());
  EXPECT_TRUE(schedule.stages_taps);
  EXPECT_EQ(14 % schedule.rows.vector, 0);
}

TEST(CpuWindows, AnImageOfAnySizeIsWalkedInRunsOfItsChannels) {
  Builder b;
  const auto open = [](const char* name) { return Expr::Symbol(name, {1, kMaxElements}); };
  const WindowAxis axis{.size = 2, .after = 1};
  b.Output("y",
           Transpose(MaxPool(PixelsInput(b, kF32, {open("n"), open("height"), open("width"), 24}),
                             {axis, axis}),
                     {0, 2, 3, 1}));
  OpenProgram program(b.Build().value(), {.target = HostCpu()});
  const Group& group = program.compiled().plan.launches.back()[0].group;
  EXPECT_EQ(cpu::RunsAlong(group, group.row(), group.rows, /*lanes=*/16).length, 24);
  EXPECT_THAT(program.RunAt({{"n", 2}, {"height", 9}, {"width", 7}}), MatchesReferenceExactly());
}

}  // namespace
}  // namespace cinn_like
