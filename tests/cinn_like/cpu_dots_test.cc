// Dots on the CPU, which these tests run on whatever the device under test is.
#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "hlir/window_ops.h"
#include "passes/cpu/dots/operands.h"
#include "tests/cinn_like/dot_harness.h"
#include "tests/cinn_like/greedy_plan.h"

namespace cinn_like {
namespace {

using ::testing::AllOf;

constexpr double kMaskedScore = -std::numeric_limits<double>::infinity();

int Panel() { return cpu::PanelColumns(HostCpu().lanes); }

TestOptions CpuOptions(NamedTensors inputs = {}) {
  return {.target = HostCpu(), .inputs = std::move(inputs)};
}

TestOptions InTiles(const cpu::Tiling& tiling, NamedTensors inputs = {}) {
  return WithCpuTiling([=](const Group&, cpu::Tiling& own) { own = tiling; }, std::move(inputs));
}

TestOptions SmallTiles(NamedTensors inputs = {}) {
  return InTiles({20, 2 * Panel(), 48}, std::move(inputs));
}

// Of the last launch that has dots.
cpu::OperandTraits ProfileOf(const Outcome& outcome) {
  const auto found = std::find_if(outcome.plan.launches.rbegin(), outcome.plan.launches.rend(),
                                  [](const auto& launch) { return launch[0].group.dot; });
  return {found->front().group, HostCpu().lanes};
}

Value OpenMatrix(Builder& b, const std::string& name, DType dtype, Expr rows, Expr columns,
                 bool turned = false) {
  return turned ? Transpose(b.Input(name, dtype, {columns, rows}), {1, 0})
                : b.Input(name, dtype, {rows, columns});
}

Value Weights(Builder& b, DType dtype, std::vector<int64_t> shape, uint64_t seed = 7) {
  return b.Constant(RandomIntegers(dtype, std::move(shape), -3, 3, seed));
}

Expr OpenExtent(const std::string& name) { return Expr::Symbol(name, {0, kMaxElements}, 1, 64); }

TEST(CpuMatmul, MultipliesAllFourLayoutsWithRaggedEdges) {
  for (int layout = 0; layout < 4; ++layout) {
    Builder b;
    b.Output("y", MatMul(OpenMatrix(b, "a", kF32, 47, 101, layout / 2 == 1),
                         OpenMatrix(b, "b", kF32, 101, 155, layout % 2 == 1)));
    EXPECT_THAT(Execute(b, SmallTiles(SmallIntegers(b))),
                AllOf(MatchesReferenceExactly(), IsOneKernel()))
        << layout;
  }
}

TEST(CpuMatmul, OneKernelServesEverySizeDownToNothing) {
  Builder b;
  const Value x = b.Input("x", kF32, {OpenExtent("batch"), OpenExtent("m"), OpenExtent("k")});
  b.Output(
      "y",
      MatMul(x, b.Input("w", kF32, {OpenExtent("batch"), OpenExtent("k"), OpenExtent("n")})) + 1);
  OpenProgram program(b.Build().value(), SmallTiles());
  for (int64_t m = 0; m < 14; ++m) {
    EXPECT_THAT(program.RunAt({{"batch", 2}, {"m", m}, {"n", 1 + 11 * m}, {"k", 9 * m + 1}}),
                MatchesReference())
        << m;
  }
  for (const char* empty : {"batch", "n", "k"}) {
    SizesByName sizes = {{"batch", 3}, {"m", 45}, {"n", 70}, {"k", 5}};
    sizes[empty] = 0;
    EXPECT_THAT(program.RunAt(sizes), MatchesReference()) << empty;
  }
}

TEST(CpuMatmul, TakesEveryOtherType) {
  for (DType dtype : {kF64, kBF16, kI64, kI8}) {
    Builder b;
    b.Output("y",
             MatMul(OpenMatrix(b, "a", dtype, 21, 76), OpenMatrix(b, "b", dtype, 76, 70, true)));
    EXPECT_THAT(Execute(b, SmallTiles(SmallIntegers(b))), MatchesReferenceExactly()) << Name(dtype);
  }
}

TEST(CpuMatmul, PacksConstantWeightsInTheirOwnType) {
  for (DType dtype : {kF32, kF16}) {
    Builder b;
    const Value weights = dtype == kF32 ? Transpose(Weights(b, dtype, {2, 139, 100}), {0, 2, 1})
                                        : Weights(b, dtype, {2, 100, 139});
    b.Output("y", MatMul(b.Input("x", dtype, {2, 23, 100}), weights));
    const Outcome outcome = Execute(b, SmallTiles(SmallIntegers(b)));
    ASSERT_THAT(outcome, AllOf(MatchesReferenceExactly(), IsOneKernel()));
    EXPECT_TRUE(ProfileOf(outcome).operands[1].is_in_panels);
    EXPECT_EQ(ProfileOf(outcome).operands[1].in_place.has_value(), dtype == kF32);
    EXPECT_EQ(std::ranges::count_if(outcome.optimized.nodes(), &Node::Is<op::Constant>), 1);
  }
}

TEST(CpuMatmul, StoresSeveralOutputsOfSeveralDotsInAnyOrder) {
  Builder b;
  const Value x = OpenMatrix(b, "x", kF32, 43, 60);
  const Value gate = MatMul(x, Weights(b, kF32, {60, 70})) + b.Input("bias", kF32, {70});
  const Value y = Relu(gate) * MatMul(x, OpenMatrix(b, "up", kF32, 60, 70, true));
  b.Output("turned", Transpose(y * b.Input("gain", kF32, {43, 1}), {1, 0}));
  b.Output("positive", Less(ScalarLike(y, 0), y));
  EXPECT_THAT(Execute(b, SmallTiles(SmallIntegers(b))),
              AllOf(MatchesReferenceExactly(), IsOneKernel()));
}

TEST(CpuMatmul, ALongSumOfFewResultsIsSplit) {
  Builder b;
  b.Output("y",
           Relu(MatMul(OpenMatrix(b, "a", kF32, 5, 40003), OpenMatrix(b, "b", kF32, 40003, 11))));
  const Outcome outcome = Execute(b, CpuOptions());
  ASSERT_THAT(outcome, AllOf(MatchesReference(), IsOneKernel()));
  EXPECT_GT(std::get<cpu::Tiling>(outcome.plan.launches[0][0].schedule()).splits, 1);
}

TEST(CpuMatmul, ASplitSumMayTurnOutShort) {
  Builder b;
  b.Output("y", MatMul(OpenMatrix(b, "a", kF32, 25, OpenExtent("k")),
                       OpenMatrix(b, "b", kF32, OpenExtent("k"), 11)));
  OpenProgram program(b.Build().value(), InTiles({20, Panel(), 16, 4}));
  for (int64_t k : {0, 1, 17, 64, 147})
    EXPECT_THAT(program.RunAt({{"k", k}}), MatchesReference()) << k;
}

TEST(CpuMatmul, FewRowsStreamTheRightOperandWhereItLies) {
  Builder b;
  b.Output("y", MatMul(OpenMatrix(b, "a", kF32, 3, 70), OpenMatrix(b, "b", kF32, 70, 1100)));
  const Outcome outcome = Execute(b, CpuOptions(SmallIntegers(b)));
  ASSERT_THAT(outcome, MatchesReferenceExactly());
  EXPECT_TRUE(ProfileOf(outcome).operands[1].in_place.has_value());
}

// A Linear layer's weights. The longer lines are read in interleaved streams, and in several steps.
TEST(CpuMatmul, FewRowsMultiplyLinesInBlocks) {
  const std::vector<std::tuple<DType, int64_t, int64_t>> cases = {
      {kF32, 2, 32},   {kBF16, 3, 81},  {kF32, 5, 1111},
      {kF16, 7, 2100}, {kF64, 16, 307}, {kBF16, 13, 9300}};
  for (const Cpu& target : {HostCpu(), CpuTarget(HostHas(Cpu::kSse2) ? Cpu::kSse2 : Cpu::kNeon)}) {
    Builder b;
    for (const auto& [dtype, rows, depth] : cases) {
      b.Output(absl::StrCat("y", rows),
               MatMul(OpenMatrix(b, absl::StrCat("x", rows), dtype, rows, depth),
                      OpenMatrix(b, absl::StrCat("w", rows), dtype, depth, 50 + rows, true)));
    }
    const Outcome outcome = Execute(b, {.target = target, .inputs = SmallIntegers(b)});
    ASSERT_THAT(outcome, MatchesReferenceExactly());
    EXPECT_TRUE(ProfileOf(outcome).multiplies_lines);
  }
}

TEST(CpuMatmul, OneKernelMultipliesTheLinesOfAnyFewRows) {
  Builder b;
  const Expr k = Expr::Symbol("k", {0, 8192}, 1, 1024);
  b.Output("y", MatMul(OpenMatrix(b, "x", kBF16, Expr::Symbol("m", {0, 16}, 1, 1), k),
                       OpenMatrix(b, "w", kBF16, k, OpenExtent("n"), true)));
  OpenProgram program(b.Build().value(), CpuOptions());
  ASSERT_TRUE(ProfileOf(program.compiled()).multiplies_lines);
  for (int64_t m = 0; m <= 16; ++m) {
    EXPECT_THAT(program.RunAt({{"m", m}, {"n", 70 - 4 * m}, {"k", (16 - m) * (16 - m) * 19}}),
                MatchesReference())
        << m;
  }
}

TEST(CpuMatmul, APrologueDequantisesWeightsInGroups) {
  Builder b;
  const Value weights =
      Cast(b.Input("w", kI8, {72, 5, 32}), kF16) * b.Input("scale", kF16, {72, 5, 1});
  b.Output("y", MatMul(OpenMatrix(b, "x", kF16, 13, 160),
                       Transpose(Reshape(weights, {72, 160}), {1, 0})));
  // At this size the cost model may prefer to store them.
  EXPECT_THAT(Execute(b, {.target = HostCpu(), .planner = PlanGreedily}),
              AllOf(MatchesReference(), IsOneKernel()));
}

TEST(CpuMatmul, QuantisedWeightsArePackedAndStayNarrow) {
  Builder b;
  const Value weights = Cast(Weights(b, kI8, {100, 139}), kF32) * Weights(b, kF32, {139});
  b.Output("y", MatMul(OpenMatrix(b, "x", kF32, 5, 100), weights));
  const Outcome outcome = Execute(b, CpuOptions(SmallIntegers(b)));
  ASSERT_THAT(outcome, AllOf(MatchesReferenceExactly(), IsOneKernel()));
  EXPECT_TRUE(ProfileOf(outcome).operands[1].is_in_panels);
  EXPECT_EQ(ProfileOf(outcome).operands[1].loaded_bytes, 1);
}

TEST(CpuMatmul, APrologueGathersRowsAndReportsABadIndex) {
  Builder b;
  b.Output("y", MatMul(Gather(OpenMatrix(b, "table", kF32, 50, 35), b.Input("ids", kI32, {19}), 0),
                       OpenMatrix(b, "w", kF32, 35, 24)));
  OpenProgram program(b.Build().value(), CpuOptions());
  EXPECT_THAT(program.RunAt({}, {{"ids", RandomIntegers(kI32, {19}, -50, 49)}}),
              AllOf(MatchesReference(), IsOneKernel()));
  EXPECT_THAT(program.RunAt({}, {{"ids", RandomIntegers(kI32, {19}, 50, 50)}}).status.message(),
              ::testing::HasSubstr("out of range"));
}

TEST(CpuConvolution, ReadsWindowsWhereTheyLie) {
  Builder b;
  const Value x = Transpose(b.Input("x", kF32, {2, 9, 11, 20}), {0, 3, 1, 2});
  b.Output("y", Transpose(Convolution(x, Weights(b, kF32, {40, 20, 3, 3}), std::nullopt,
                                      {{.size = 3, .stride = 2, .before = 1, .after = 1},
                                       {.size = 3, .dilation = 2, .before = 2, .after = 0}}),
                          {0, 2, 3, 1}));
  const Outcome outcome = Execute(b, CpuOptions(SmallIntegers(b)));
  ASSERT_THAT(outcome, AllOf(MatchesReferenceExactly(), IsOneKernel()));
  EXPECT_EQ(ProfileOf(outcome).operands[0].addressed_run, 20);
}

Value OpenImage(Builder& b, const char* name, int64_t channels, bool channels_last) {
  const Expr n = OpenExtent("n"), height = Expr::Symbol("height", {3, 4096}, 1, 64),
             width = Expr::Symbol("width", {3, 4096}, 1, 64);
  if (!channels_last) return b.Input(name, kF32, {n, channels, height, width});
  return Transpose(b.Input(name, kF32, {n, height, width, channels}), {0, 3, 1, 2});
}

// A tile of these holds many lines, or a part of one.
void ExpectRightAtEveryImageSize(OpenProgram& program) {
  for (auto [n, height, width] : {std::tuple(0, 5, 5), {3, 3, 3}, {2, 19, 37}, {1, 4, 501}})
    EXPECT_THAT(program.RunAt({{"n", n}, {"height", height}, {"width", width}}), MatchesReference())
        << width;
}

TEST(CpuConvolution, ReadsAConcatOfImagesOfAnySizeWhereTheyLie) {
  Builder b;
  const WindowAxis axis{.size = 3, .stride = 2, .before = 1, .after = 1};
  const Value x = Concat({OpenImage(b, "x", 16, true), OpenImage(b, "skip", 8, true)}, 1);
  b.Output("y",
           Transpose(Convolution(x, Weights(b, kF32, {24, 24, 3, 3}), std::nullopt, {axis, axis}),
                     {0, 2, 3, 1}));
  OpenProgram program(b.Build().value(), CpuOptions());
  ASSERT_THAT(program.compiled(), IsOneKernel());
  EXPECT_EQ(ProfileOf(program.compiled()).operands[0].addressed_run, 8);
  ExpectRightAtEveryImageSize(program);
}

TEST(CpuConvolution, CopiesAChannelsFirstImageAlongItsLines) {
  Builder b;
  const WindowAxis axis{.size = 3, .stride = 2, .before = 1, .after = 1};
  b.Output("y", Convolution(OpenImage(b, "x", 3, false), Weights(b, kF32, {24, 3, 3, 3}),
                            std::nullopt, {axis, axis}));
  OpenProgram program(b.Build().value(), CpuOptions());
  EXPECT_NE(ProfileOf(program.compiled()).operands[0].row_run, Expr(0));
  ExpectRightAtEveryImageSize(program);
}

TEST(CpuConvolution, StoresThePhasesOfATransposedOneInRunsOfChannels) {
  Builder b;
  const WindowAxis axis{.size = 2, .stride = 2};
  b.Output("y", Transpose(TransposedConvolution(OpenImage(b, "x", 20, true),
                                                Weights(b, kF32, {20, 27, 2, 2}),
                                                Weights(b, kF32, {27}), {axis, axis}),
                          {0, 2, 3, 1}));
  OpenProgram program(b.Build().value(), CpuOptions());
  EXPECT_EQ(ProfileOf(program.compiled()).stored_column_run, Expr(27));
  ExpectRightAtEveryImageSize(program);
}

// The sizes come from a short list, so that a line is often as long as a run of channels.
TEST(CpuConvolution, IsExactWhereItsSizesCoincide) {
  std::mt19937 random(1);
  const auto one_of = [&](std::initializer_list<int64_t> all) {
    return all.begin()[random() % all.size()];
  };
  for (int turn = 0; turn < 16; ++turn) {
    const int64_t side = one_of({9, 16}), inputs = one_of({9, 16}), outputs = one_of({9, 16});
    const int64_t size = one_of({2, 3}), stride = one_of({1, 1, 2});
    const WindowAxis axis{.size = size, .stride = stride, .before = size - 2, .after = 1};
    Builder b;
    Value x = Transpose(b.Input("x", kF32, {one_of({1, 2}), side, side, inputs}), {0, 3, 1, 2});
    // A prologue makes it copy its windows.
    if (turn % 4 == 1) x = -x;
    const Value bias = Weights(b, kF32, {outputs});
    const Value y =
        turn % 4 == 2
            ? TransposedConvolution(x, Weights(b, kF32, {inputs, outputs, size, size}), bias,
                                    {axis, axis})
            : Convolution(x, Weights(b, kF32, {outputs, inputs, size, size}), bias, {axis, axis});
    b.Output("y", Transpose(y, {0, 2, 3, 1}));
    EXPECT_THAT(Execute(b, CpuOptions(SmallIntegers(b))), MatchesReferenceExactly()) << turn;
  }
}

// Each tile has this many lines and two channels, so that tiles cross from one image to the next.
TestOptions InPatches(int lines, int& patches, NamedTensors inputs = {}) {
  const auto edit = [lines, &patches](const Group& group, cpu::Tiling& own) {
    const cpu::OperandTraits traits(group, HostCpu().lanes);
    const cpu::Patch* patch = traits.patch();
    if (patch == nullptr) return;
    ++patches;
    const int taps = 2 * static_cast<int>(patch->taps.size());
    const int pixels = lines * patch->width;
    own = patch->pixel_axis == Axis::kN
              ? cpu::Tiling{7, pixels, std::lcm(taps, std::max(traits.run, 1)), 1, true}
              : cpu::Tiling{taps, Panel(), pixels, 2, true};
  };
  return WithCpuTiling(edit, std::move(inputs));
}

TEST(CpuConvolution, ReadsPatchesOfChannelsFirstImagesInAllThreeDirections) {
  constexpr ImageLayout kFirst = ImageLayout::kChannelsFirst;
  const WindowAxis same{.size = 3, .before = 1, .after = 1};
  const std::vector<std::pair<Shape, Window>> cases = {
      {{2, 3, 5, 19}, {same, same}},
      {{2, 5, 27, 32}, {{.size = 2}, {.size = 4, .dilation = 2, .before = 5}}},
      {{3, 3, 17, 37},
       {{.size = 5, .stride = 2, .before = 2, .after = 2}, {.size = 3, .stride = 2}}},
      {{1, 3, 4, 6, 18}, {{.size = 2}, same, {.size = 3}}},
      {{2, 5, 40}, {{.size = 7, .after = 3}}}};
  for (const auto& [image, window] : cases) {
    Builder b;
    Shape kernel = {20, image[1]};
    for (const WindowAxis& axis : window) kernel.push_back(axis.size);
    const Value x = b.Input("x", kF32, image), w = b.Input("w", kF32, kernel);
    const Value y = Convolution(-x, w, std::nullopt, window, 1, false, kFirst);
    const Value gradient = b.Input("gradient", kF32, y.shape());
    b.Output("y", y);
    b.Output("dx", TransposedConvolution(gradient, w, std::nullopt, window, 1, false, kFirst));
    b.Output("dw", WeightsGradient(x, gradient, window, 1, false, kFirst));
    int patches = 0;
    EXPECT_THAT(Execute(b, InPatches(4, patches, SmallIntegers(b))), MatchesReferenceExactly())
        << x.type().ToString();
    EXPECT_GE(patches, 2) << x.type().ToString();
  }
}

TEST(CpuConvolution, ReadsPatchesOfAConcatOfAnyNumberOfImages) {
  Builder b;
  const Expr n = OpenExtent("n");
  const WindowAxis same{.size = 3, .before = 1, .after = 1};
  const Value x =
      Concat({b.Input("x", kF32, {n, 2, 7, 20}), b.Input("skip", kF32, {n, 3, 7, 20})}, 1);
  b.Output("y", Convolution(x, b.Input("w", kF32, {20, 5, 3, 3}), std::nullopt, {same, same}, 1,
                            false, ImageLayout::kChannelsFirst));
  b.Output("dw", WeightsGradient(x, b.Input("gradient", kF32, {n, 20, 7, 20}), {same, same}, 1,
                                 false, ImageLayout::kChannelsFirst));
  int patches = 0;
  OpenProgram program(b.Build().value(), InPatches(3, patches));
  EXPECT_GE(patches, 2);
  for (int64_t images : {0, 1, 4}) EXPECT_THAT(program.RunAt({{"n", images}}), MatchesReference());
}

TEST(CpuMatmul, APartOfTheLeftOperandMayBeOneElementRepeated) {
  Builder b;
  const Value fill = BroadcastTo(b.Input("fill", kF32, {}), {40, 16});
  b.Output("y",
           MatMul(Concat({b.Input("x", kF32, {40, 16}), fill}, 1), Weights(b, kF32, {32, 48})));
  EXPECT_THAT(Execute(b, CpuOptions(SmallIntegers(b))), MatchesReferenceExactly());
}

TEST(CpuMatmul, ASumOfRunsMayHaveNone) {
  Builder b;
  const Expr runs = OpenExtent("runs");
  const Value x =
      Reshape(Transpose(b.Input("x", kF32, {runs, 40, 16}), {1, 0, 2}), {40, runs * 16});
  b.Output("y", MatMul(x, b.Input("w", kF32, {runs * 16, 32})));
  OpenProgram program(b.Build().value(), CpuOptions());
  EXPECT_EQ(ProfileOf(program.compiled()).operands[0].addressed_run, 16);
  for (int64_t count : {0, 3, 0})
    EXPECT_THAT(program.RunAt({{"runs", count}}), MatchesReference()) << count;
}

TEST(CpuMatmul, ReadsUnevenlySpacedRowsWhereTheyLie) {
  Builder b;
  const WindowAxis axis{.size = 1, .stride = 2};
  b.Output("y",
           Transpose(Convolution(OpenImage(b, "x", 700, true), Weights(b, kF32, {40, 700, 1, 1}),
                                 std::nullopt, {axis, axis}),
                     {0, 2, 3, 1}));
  OpenProgram program(b.Build().value(), CpuOptions());
  EXPECT_EQ(ProfileOf(program.compiled()).operands[0].addressed_run, 0);
  ExpectRightAtEveryImageSize(program);
}

TEST(CpuConvolution, AWholeRowOfAWindowOfFewChannelsIsOneRun) {
  Builder b;
  const WindowAxis axis{.size = 7, .stride = 2, .before = 3, .after = 3};
  b.Output("y", Convolution(b.Input("x", kF32, {2, 3, 30, 32}), Weights(b, kF32, {16, 3, 7, 7}),
                            std::nullopt, {axis, axis}));
  TestOptions options = CpuOptions(SmallIntegers(b));
  EXPECT_THAT(Execute(b, options), MatchesReferenceExactly());
  // Where the channels-last copy is stored.
  options.planner = [](const Graph& graph, const Backend& backend, const Restraints& /*own*/) {
    return PlanFusion(graph, backend, {.disabled = {"Recompute"}});
  };
  const Outcome outcome = Execute(b, options);
  ASSERT_THAT(outcome, MatchesReferenceExactly());
  EXPECT_EQ(ProfileOf(outcome).run, 21);
}

TEST(CpuConvolution, TakesGroups) {
  Builder b;
  const WindowAxis axis{.size = 3, .before = 1, .after = 1};
  b.Output("y", Convolution(b.Input("x", kF32, {2, 15, 6, 7}), Weights(b, kF32, {54, 5, 3, 3}),
                            std::nullopt, {axis, axis}, /*groups=*/3));
  EXPECT_THAT(Execute(b, CpuOptions(SmallIntegers(b))), MatchesReferenceExactly());
}

TEST(CpuConvolution, TakesEveryParityAndPadding) {
  for (auto [height, width, before, after] : {std::tuple(7, 9, 1, 1), {6, 7, 2, 0}}) {
    Builder b;
    const WindowAxis axis{.size = 3, .before = before, .after = after};
    b.Output("y",
             Convolution(b.Input("x", kF32, {2, 52, height, width}),
                         Weights(b, kF32, {50, 52, 3, 3}), Weights(b, kF32, {50}), {axis, axis}));
    EXPECT_THAT(Execute(b, CpuOptions(SmallIntegers(b))), MatchesReferenceExactly()) << height;
  }
}

TEST(CpuConvolution, ServesAnOpenBatch) {
  Builder b;
  const WindowAxis axis{.size = 3, .before = 1, .after = 1};
  b.Output("y", Convolution(b.Input("x", kF32, {OpenExtent("batch"), 48, 3, 4}),
                            Weights(b, kF32, {48, 48, 3, 3}), std::nullopt, {axis, axis}));
  OpenProgram program(b.Build().value(), CpuOptions());
  for (int64_t batch : {0, 1, 7})
    EXPECT_THAT(program.RunAt({{"batch", batch}}), MatchesReference()) << batch;
}

Value CpuScores(Builder& b, DType dtype, Expr queries, Expr keys, int64_t depth = 20) {
  return MatMul(b.Input("q", dtype, {2, queries, depth}),
                Transpose(b.Input("k", dtype, {2, keys, depth}), {0, 2, 1})) *
         0.25;
}

void AttendOnCpu(Value weights, int64_t width = 43) {
  Builder& b = weights.builder();
  b.Output("y", MatMul(weights, b.Input("v", weights.dtype(), {2, weights.shape().back(), width})));
}

// Hides the keys that lie more than `ahead` after their query, or more than `behind` before it.
Value InBand(Value scores, int64_t ahead, int64_t behind) {
  Builder& b = scores.builder();
  const Expr queries = scores.shape()[1];
  const Value key = b.Iota(scores.shape().back());
  const auto query = [&](int64_t shift) { return Reshape(b.Iota(queries, shift), {queries, 1}); };
  return Select(Map(ScalarOp::kOr, {Less(query(ahead), key), Less(key, query(-behind))}),
                ScalarLike(scores, kMaskedScore), scores);
}

TEST(CpuAttention, OneKernelServesABandAtEverySize) {
  Builder b;
  const auto size = [](const char* name) { return Expr::Symbol(name, {0, 4096}, 1, 64); };
  AttendOnCpu(Softmax(InBand(CpuScores(b, kF32, size("queries"), size("keys")), 30, 150), -1));
  OpenProgram program(b.Build().value(), CpuOptions());
  ASSERT_THAT(program.compiled(), IsOneKernel());
  EXPECT_EQ(ProfileOf(program.compiled()).dots.key_bounds.size(), 2);
  for (auto [queries, keys] : {std::pair(1, 1), {1, 300}, {333, 301}, {260, 20}, {0, 5}})
    EXPECT_THAT(program.RunAt({{"queries", queries}, {"keys", keys}}), MatchesReference())
        << queries << " by " << keys;
}

TEST(CpuAttention, FewQueriesMultiplyTheLinesOfAnyNumberOfKeys) {
  for (const int queries : {1, HostCpu().lanes / 2 - 1}) {
    Builder b;
    const Expr keys = Expr::Symbol("keys", {1, 4096}, 1, 64);
    AttendOnCpu(Softmax(CpuScores(b, kBF16, queries, keys, /*depth=*/80), -1), /*width=*/80);
    OpenProgram program(b.Build().value(), CpuOptions());
    ASSERT_TRUE(ProfileOf(program.compiled()).has_few_queries());
    for (const int length : {1, 17, 64, 1300})
      EXPECT_THAT(program.RunAt({{"keys", length}}), MatchesReference()) << length;
  }
}

TEST(CpuAttention, TakesAnyChangeOfTheScoresAndAnyMask) {
  Builder b;
  const Value capped = Tanh(CpuScores(b, kF16, 70, 193)) * 5 + b.Input("bias", kF16, {70, 193});
  AttendOnCpu(Softmax(
      Select(b.Input("keep", kBool, {2, 1, 193}), capped, ScalarLike(capped, kMaskedScore)), -1));
  EXPECT_THAT(Execute(b, CpuOptions()), AllOf(MatchesReference(), IsOneKernel()));
}

TEST(CpuAttention, TransposesItsBiasAndItsMaskATileAtATime) {
  Builder b;
  const Value scores = CpuScores(b, kF32, 150, 193) + b.Input("bias", kF32, {150, 193});
  AttendOnCpu(Softmax(
      Select(b.Input("keep", kBool, {2, 150, 193}), scores, ScalarLike(scores, kMaskedScore)), -1));
  const Outcome outcome = Execute(b, CpuOptions());
  ASSERT_THAT(outcome, AllOf(MatchesReference(), IsOneKernel()));
  EXPECT_EQ(ProfileOf(outcome).score_inputs.size(), 2);
}

// The first 70 queries see no key, which is a whole tile of them and a part of the next.
TEST(CpuAttention, AFullyMaskedRowIsNanUnlessTheGraphGuardsIt) {
  for (int guard = 0; guard < 3; ++guard) {
    Builder b;
    const Value scores = InBand(CpuScores(b, kF32, 100, 100), -70, 1000);
    const Value weights = Softmax(scores, -1);
    const Value none_seen =
        Reduce(Combiner::kMin, Map(ScalarOp::kEqual, {scores, ScalarLike(scores, kMaskedScore)}),
               {-1}, kKeepDims);
    AttendOnCpu(guard == 0 ? weights
                           : Select(guard == 1 ? none_seen : Map(ScalarOp::kIsNan, {weights}),
                                    ScalarLike(weights, 0), weights));
    const Outcome outcome = Execute(b, CpuOptions());
    ASSERT_THAT(outcome, AllOf(MatchesReference(), IsOneKernel()));
    EXPECT_EQ(std::isnan(outcome.outputs[0].tensor.Get(0).ToDouble()), guard == 0);
  }
}

TEST(CpuAttention, ScoresMayComeFromMemoryAndBeHugeOrNotNumbers) {
  Tensor scores = RandomIntegers(kF32, {2, 9, 150}, -5, 5);
  for (int key = 0; key < 150; ++key) scores.Set(key, Scalar::FromDouble(kF32, -3.4e38));
  scores.Set(150 + 3, Scalar::FromDouble(kF32, std::nan("")));
  scores.Set(300 + 140, Scalar::FromDouble(kF32, -kMaskedScore));
  Builder b;
  AttendOnCpu(Softmax(b.Input("scores", kF32, {2, 9, 150}), -1));
  TestOptions options = CpuOptions({{"scores", scores}});
  EXPECT_THAT(Execute(b, options), AllOf(MatchesReference(), IsOneKernel()));
}

// The products are 2^23 and the next float. Scaled first, they would be 0.5 or 1 apart.
TEST(CpuAttention, ScalesTheScoresAfterTheirMaximumIsSubtracted) {
  const auto tensor = [](const std::vector<int64_t>& shape, std::vector<double> values) {
    Tensor made(kF32, shape);
    for (int64_t i = 0; i < std::ssize(values); ++i)
      made.Set(i, Scalar::FromDouble(kF32, values[i]));
    return made;
  };
  Builder b;
  const Value scores = MatMul(b.Input("q", kF32, {2, 2}), b.Input("k", kF32, {2, 2})) * 0.7;
  b.Output("y", MatMul(Softmax(scores, -1), b.Input("v", kF32, {2, 2})));
  const Tensor identity = tensor({2, 2}, {1, 0, 0, 1});
  const Outcome outcome = Execute(b, CpuOptions({{"q", identity},
                                                 {"k", tensor({2, 2}, {0x1p23, 0x1p23 + 1, 0, 0})},
                                                 {"v", identity}}));
  ASSERT_THAT(outcome, IsOneKernel());
  EXPECT_NEAR(outcome.outputs[0].tensor.Get(0).ToDouble(), 1 / (1 + std::exp(0.7)), 1e-6);
}

TEST(CpuAttention, TakesFloat64AndPaddedKeys) {
  Builder b;
  const Value keys = b.Input("k", kF64, {2, 3, 30});
  AttendOnCpu(
      Softmax(MatMul(b.Input("q", kF64, {2, 5, 3}), Pad(keys, 2, 3, 4, ScalarLike(keys, 0))), -1),
      9);
  EXPECT_THAT(Execute(b, CpuOptions()), AllOf(MatchesReference(), IsOneKernel()));
}

}  // namespace
}  // namespace cinn_like
