// Windows that a GPU reads from a patch in shared memory. The CPU runs the same graphs its own way.
#include <functional>
#include <optional>

#include "hlir/window_ops.h"
#include "passes/analysis/halo.h"
#include "runtime/program/program.h"
#include "tests/cinn_like/kernel_harness.h"

namespace cinn_like {
namespace {

using ::testing::AllOf;
using ::testing::Matcher;

bool HasPatch(const RatedSchedule& rated) {
  const auto* rows = std::get_if<RowSchedule>(&rated.schedule);
  return rows != nullptr && rows->has_patch();
}

// Leaves the last launch one of its patches: the best, or the worst.
TestOptions WithPatch(TestOptions options, bool best = true) {
  options.edit_plan = [best](Plan& plan) {
    std::vector<RatedSchedule>& schedules = plan.launches.back()[0].schedules;
    if (std::ranges::none_of(schedules, HasPatch)) return;
    std::erase_if(schedules, std::not_fn(HasPatch));
    schedules = {best ? schedules.front() : schedules.back()};
  };
  return options;
}

MATCHER(ReadsAPatchWithoutConflicts, "") {
  if (TestsTheCpu()) return true;
  const RatedSchedule& rated = arg.plan.launches.back()[0].schedules[0];
  const int64_t conflicts = arg.counters.empty() ? 0 : arg.counters.back().bank_conflicts;
  *result_listener << ToString(rated.schedule) << ", with " << conflicts << " bank conflicts";
  return HasPatch(rated) && conflicts == 0;
}

void ExpectPatches(const Matcher<const Outcome&>& matches, const Builder& b,
                   const NamedTensors& inputs = {}) {
  for (const bool best : {true, false}) {
    EXPECT_THAT(Execute(b, WithPatch({.inputs = inputs}, best)),
                AllOf(matches, ReadsAPatchWithoutConflicts()));
  }
}

Value ChannelsFirst(Value pixels) { return Transpose(pixels, {0, 3, 1, 2}); }
Value ChannelsLast(Value planes) { return Transpose(planes, {0, 2, 3, 1}); }

Value Depthwise(Value planes, const WindowAxis& axis) {
  const Expr channels = planes.shape()[1];
  const Value weights =
      planes.builder().Input("w", planes.dtype(), {channels, 1, axis.size, axis.size});
  return Convolution(planes, weights, std::nullopt, {axis, axis}, channels.value());
}

// The five-point Laplacian along `axis` and the next.
Value Laplacian(Value x, int axis, std::optional<Value> padding) {
  if (padding) x = Pad(Pad(x, axis, 1, 1, *padding), axis + 1, 1, 1, *padding);
  const auto at = [&](int line, int column) {
    return Slice(Slice(x, axis, line, x.shape()[axis] - 2), axis + 1, column,
                 x.shape()[axis + 1] - 2);
  };
  return at(0, 1) + at(2, 1) + at(1, 0) + at(1, 2) - at(1, 1) * ScalarLike(x, 4);
}

std::optional<Halo> HaloOf(const Builder& b) {
  return FindHalo(CompileOnly(b, {.target = H100()}).plan.launches.back()[0].group);
}

struct DepthwiseCase {
  DType dtype;
  // Batch, height, width and channels.
  std::vector<int64_t> shape;
  WindowAxis axis;
};
using DepthwisePatch = ::testing::TestWithParam<DepthwiseCase>;

TEST_P(DepthwisePatch, SumsExactlyWithTheChannelsLast) {
  const auto& [dtype, shape, axis] = GetParam();
  Builder b;
  b.Output("y", ChannelsLast(Depthwise(
                    ChannelsFirst(b.Input("x", dtype, {shape.begin(), shape.end()})), axis)));
  ExpectPatches(MatchesReferenceExactly(), b,
                {{"x", RandomIntegers(dtype, shape, -4, 4)},
                 {"w", RandomIntegers(dtype, {shape[3], 1, axis.size, axis.size}, -2, 2)}});
}

INSTANTIATE_TEST_SUITE_P(
    Sizes, DepthwisePatch,
    ::testing::Values(
        // All sizes coincide.
        DepthwiseCase{kF16, {1, 32, 32, 32}, {.size = 3, .before = 1, .after = 1}},
        // The window is as large as the image.
        DepthwiseCase{kF32, {7, 7, 7, 96}, {.size = 7, .before = 3, .after = 3}},
        DepthwiseCase{kBF16, {2, 19, 23, 40}, {.size = 3, .dilation = 2, .before = 2, .after = 2}},
        DepthwiseCase{kF32, {2, 45, 41, 37}, {.size = 3, .stride = 2, .before = 0, .after = 2}},
        // Every tap is an even number of pixels away, so a row has two.
        DepthwiseCase{kF32, {2, 28, 30, 32}, {.size = 3, .dilation = 2, .before = 2, .after = 2}},
        DepthwiseCase{kF32, {1, 33, 33, 32}, {.size = 9, .before = 4, .after = 4}},
        DepthwiseCase{kF16, {1, 27, 25, 72}, {.size = 5}}));

TEST(Patch, HoldsAllTheChannelsForANorm) {
  for (const int64_t channels : {96, 256}) {
    Builder b;
    const Value x = b.Input("x", kF16, {2, 13, 14, channels});
    const Value h = Depthwise(ChannelsFirst(x), {.size = 5, .before = 2, .after = 2});
    b.Output("y", x + LayerNorm(ChannelsLast(h), {-1}, 1e-5, b.Input("scale", kF16, {channels})));
    ExpectPatches(AllOf(MatchesReference(), IsOneKernel()), b);
  }
}

TEST(Patch, ServesChannelsThatComeFirst) {
  for (const bool normalises : {false, true}) {
    Builder b;
    const Value h =
        Depthwise(b.Input("x", kF32, {2, 32, 20, 32}), {.size = 3, .before = 1, .after = 1});
    b.Output("y", normalises ? LayerNorm(ChannelsLast(h), {-1}, 1e-5) : h);
    ExpectPatches(MatchesReference(), b);
  }
}

TEST(Patch, PadsAPoolWithTheLowestValue) {
  Builder b;
  const WindowAxis axis{.size = 3, .stride = 2, .before = 1, .after = 1};
  b.Output("y",
           ChannelsLast(MaxPool(ChannelsFirst(b.Input("x", kF16, {2, 37, 30, 64})), {axis, axis})));
  ExpectPatches(MatchesReferenceExactly(), b,
                {{"x", RandomIntegers(kF16, {2, 37, 30, 64}, -99, -1)}});
}

TEST(Patch, ServesStencilsWithPaddingThatIsAnInput) {
  for (const auto& [dtype, shape] :
       {std::pair<DType, Shape>(kF32, {40, 64}), {kI32, {3, 21, 37}}, {kF64, {2, 9, 66}}}) {
    Builder b;
    const int axis = static_cast<int>(shape.size()) - 2;
    b.Output("y", Laplacian(b.Input("x", dtype, shape), axis, b.Input("fill", dtype, {})));
    ExpectPatches(MatchesReference(), b);
  }
}

TEST(Patch, FitsABatchOfAnySize) {
  Builder b;
  const Value x = b.Input("x", kF32, {Expr::Symbol("n", {0, kMaxElements}, 1, 8), 11, 10, 32});
  b.Output("y", Laplacian(x, 1, ScalarLike(x, 0)));
  OpenProgram program(b.Build().value(), WithPatch({}));
  do {
    for (const int64_t n : {0, 1, 11}) EXPECT_THAT(program.RunAt({{"n", n}}), MatchesReference());
  } while (program.DropFirstVariants());
  EXPECT_THAT(program.compiled(), ReadsAPatchWithoutConflicts());
}

TEST(Patch, ComputesWhatComesBeforeTheWindowOnce) {
  Builder b;
  const Shape shape = {2, 12, 15, 32};
  const Value x = Map(ScalarOp::kTanh, {b.Input("x", kF32, shape) * b.Input("scale", kF32, {32}) +
                                        b.Input("skip", kF32, shape)});
  b.Output("y", Laplacian(x, 1, ScalarLike(x, 0)));
  const std::optional<Halo> halo = HaloOf(b);
  if (!halo) FAIL() << "it has no halo";
  ASSERT_EQ(halo->sources.size(), 1);
  EXPECT_EQ(halo->before.terms[halo->sources[0].value].map.op, ScalarOp::kTanh);
  EXPECT_EQ(halo->taps.size(), 5);
  ExpectPatches(AllOf(MatchesReference(), IsOneKernel()), b);
}

TEST(Patch, LeavesPaddingThatDiffersByEdgeToTheTaps) {
  Builder b;
  const Value x = b.Input("x", kF32, {2, 12, 15, 32});
  b.Output("y", Laplacian(Pad(Pad(x, 1, 2, 2, ScalarLike(x, 7)), 2, 2, 2, ScalarLike(x, -3)), 1,
                          std::nullopt));
  ExpectPatches(MatchesReference(), b);
}

TEST(Patch, ReadsImagesOfTwoHeights) {
  Builder b;
  const Value tall = b.Input("tall", kF32, {2, 14, 12, 32}),
              low = b.Input("low", kF32, {2, 10, 12, 32});
  const auto at = [](Value x, int line, int column) {
    return Slice(Slice(x, 1, line, 10), 2, column, 10);
  };
  b.Output("y", at(tall, 0, 0) + at(tall, 2, 2) + at(tall, 4, 1) + at(tall, 4, 2) + at(low, 0, 0) +
                    at(low, 0, 2));
  ExpectPatches(MatchesReference(), b);
}

TEST(Patch, GivesTheIndicesOfATableWithAPartOfOneElement) {
  Builder b;
  const Value sums = Laplacian(b.Input("x", kI32, {34, 66}), 0, std::nullopt);
  const Value table = Concat({b.Input("first", kF32, {1}), b.Input("others", kF32, {4})}, 0);
  b.Output("y", Gather(table, sums, 0));
  ExpectPatches(MatchesReferenceExactly(), b, {{"x", RandomIntegers(kI32, {34, 66}, 0, 1)}});
}

TEST(Patch, IsNotFoundInAnImageThatWrapsAround) {
  Builder b;
  const Value x = b.Input("x", kF32, {16, 64});
  const auto rolled = [&](int axis, int64_t by) {
    return Concat({Slice(x, axis, by, x.shape()[axis] - by), Slice(x, axis, 0, by)}, axis);
  };
  b.Output("y", rolled(0, 1) + rolled(0, 15) + rolled(1, 1) + rolled(1, 63));
  EXPECT_FALSE(HaloOf(b).has_value());
}

TEST(Patch, IsChosenForALargeWindow) {
  if (TestsTheCpu()) GTEST_SKIP() << "a CPU has none";
  Builder b;
  const Value x = b.Input("x", kF16, {32, 56, 56, 64});
  const Value h = Depthwise(ChannelsFirst(x), {.size = 7, .before = 3, .after = 3});
  b.Output("y", LayerNorm(ChannelsLast(h), {-1}, 1e-5));
  const Outcome outcome = CompileOnly(b, {.target = H100()});
  EXPECT_THAT(outcome, ReadsAPatchWithoutConflicts());
  EXPECT_EQ(outcome.program->kernels().rbegin()->spill_bytes(), 0);
}

}  // namespace
}  // namespace cinn_like
