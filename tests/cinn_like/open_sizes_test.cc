#include <string>
#include <vector>

#include "hlir/window_ops.h"
#include "passes/memory/in_place.h"
#include "runtime/executor/layout.h"
#include "runtime/program/program.h"
#include "tests/cinn_like/dot_harness.h"

namespace cinn_like {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

Expr Open(const char* name, int64_t typical, int64_t most = kMaxElements) {
  return Expr::Symbol(name, {0, most}, 1, typical);
}

const proto::Step& OnlyStep(const OpenProgram& program) {
  EXPECT_EQ(program.compiled().program->steps_size(), 1);
  return program.compiled().program->steps(0);
}

std::string SourceOf(const OpenProgram& program, int variant) {
  const int kernel = OnlyStep(program).variants(variant).kernel();
  const std::string& source = program.compiled().program->kernels(kernel).source();
  return source.substr(source.rfind("extern \"C\""));
}

void ExpectRightAt(OpenProgram& program, const std::vector<SizesByName>& all) {
  for (const SizesByName& sizes : all)
    EXPECT_THAT(program.RunAt(sizes), MatchesReference()) << ::testing::PrintToString(sizes);
}

Graph NormOfRows(Shape shape) {
  Builder b;
  shape.emplace_back(768);
  b.Output("y", LayerNorm(b.Input("x", kF16, shape), {-1}, 1e-5, b.Input("gamma", kF16, {768})));
  return b.Build().value();
}

TEST(OpenSizes, BoundedOpenRowsHaveOneVariantWithTheScheduleOfConstantOnes) {
  OpenProgram open(NormOfRows({Open("batch", 8, 64), Open("length", 128, 512)}));
  OpenProgram constant(NormOfRows({8, 128}));
  RowSchedule schedule = RowsOf(open.compiled().plan.launches[0][0].schedule());
  schedule.grows_with_rows = false;
  EXPECT_THAT(constant.compiled(), IsOneKernel(schedule));
  EXPECT_EQ(OnlyStep(open).variants_size(), 1);
  EXPECT_THAT(SourceOf(open, 0), AllOf(HasSubstr("load<8>"), Not(HasSubstr("for ("))));
  ExpectRightAt(open, {{{"batch", 3}, {"length", 7}},
                       {{"batch", 0}, {"length", 7}},
                       {{"batch", 1}, {"length", 1}}});
}

TEST(OpenSizes, UnboundedOnesHaveAnotherWithWideIndices) {
  OpenProgram program(NormOfRows({Open("rows", 1024)}));
  ASSERT_EQ(OnlyStep(program).variants_size(), 2);
  EXPECT_THAT(SourceOf(program, 0), HasSubstr("const i32 thread"));
  EXPECT_THAT(SourceOf(program, 1), HasSubstr("const i64 thread"));
  const Program& runnable = *program.compiled().runnable;
  const auto variant_at = [&](int64_t elements) {
    const Sizes sizes(runnable.code, {elements / 768});
    return LayOut(runnable.code, runnable.ConstantBytes(), sizes).value().origins[0].variant;
  };
  EXPECT_EQ(variant_at((int64_t{1} << 31) - (1 << 16)), 0);
  EXPECT_EQ(variant_at((int64_t{1} << 31) + 768), 1);
  EXPECT_EQ(variant_at(int64_t{1} << 40), 1);
  ASSERT_TRUE(program.DropFirstVariants());
  ExpectRightAt(program, {{{"rows", 0}}, {{"rows", 5}}});
}

TEST(OpenSizes, AnOpenRowStaysInRegistersUpToABound) {
  Builder b;
  b.Output("y",
           Softmax(b.Input("x", kF16, {Open("rows", 8192, 8192), Open("n", 500, 1 << 16)}), -1));
  OpenProgram program(b.Build().value());
  EXPECT_EQ(RowsOf(program.compiled().plan.launches[0][0].schedule()).residence,
            Residence::kRegisters);
  const int last = OnlyStep(program).variants_size() - 1;
  for (auto [n, variant] : {std::pair(4, 0), {500, 0}, {512, 0}, {513, last}, {4099, last}}) {
    EXPECT_THAT(program.RunAt({{"rows", 5}, {"n", n}}), MatchesReference()) << n;
    EXPECT_THAT(program.variants_run(), ElementsAre(variant)) << n;
  }
  do {
    for (int n : {0, 1, 2, 7, 9, 15, 511}) ExpectRightAt(program, {{{"rows", 9}, {"n", n}}});
  } while (program.DropFirstVariants());
}

TEST(OpenSizes, ALengthThatIsASumIsGuardedAsAWhole) {
  Builder b;
  const Value past = b.Input("past", kF32, {64, Open("p", 127, 999)});
  b.Output("y", Softmax(Concat({past, b.Input("next", kF32, {64, Open("n", 1, 999)})}, 1), -1));
  OpenProgram program(b.Build().value());
  ExpectRightAt(program, {{{"p", 0}, {"n", 0}},
                          {{"p", 0}, {"n", 8}},
                          {{"p", 5}, {"n", 0}},
                          {{"p", 100}, {"n", 29}},
                          {{"p", 3}, {"n", 5}}});
  EXPECT_THAT(program.variants_run(), ElementsAre(0));
}

TEST(OpenSizes, AConvolutionThatIsTypicallyEmptyIsRightWhereItIsNot) {
  Builder b;
  const Value x = b.Input("x", kF32, {Open("n", 1, 3), 16, Open("h", 2, 4), Open("w", 7, 14)});
  const Window window = {{.size = 5, .before = 1, .after = 1},
                         {.size = 3, .dilation = 2, .before = 2, .after = 2}};
  const Value y = Convolution(x, b.Input("k", kF32, {8, 16, 5, 3}), std::nullopt, window);
  const WindowAxis around{.size = 3, .before = 1, .after = 1};
  b.Output("y", MaxPool(y, {around, around}));
  b.Output("z", y * b.Input("scale", kF32, {8, 1, 1}));
  OpenProgram program(b.Build().value());
  ExpectRightAt(program, {{{"n", 2}, {"h", 4}, {"w", 8}}, {{"n", 1}, {"h", 3}, {"w", 7}}});
}

TEST(OpenSizes, ARowThatIsTypicallyTheShorterOfTwoMayBeFarTheLonger) {
  Builder b;
  const Value sums = ReduceSum(b.Input("x", kF32, {2, Open("n", 1)}), {1}, kKeepDims);
  b.Output("y", BroadcastTo(Reshape(sums, {1, 2, 1}), {4, 2, 1}));
  OpenProgram program(b.Build().value());
  ExpectRightAt(program, {{{"n", 3}}, {{"n", 1000}}});
}

TEST(OpenSizes, ABroadcastDividesOnceForAVectorAndByMultiplying) {
  Builder b;
  const Expr n = Open("n", 4096, 1 << 14);
  b.Output("y", b.Input("x", kF16, {Open("rows", 16, 1 << 14), n}) + b.Input("bias", kF16, {n}));
  OpenProgram program(b.Build().value());
  const std::string source = SourceOf(program, 0);
  EXPECT_THAT(source, HasSubstr("Divisor{"));
  EXPECT_EQ(source.find("Divisor{"), source.rfind("Divisor{"));
  for (int size : {0, 1, 3, 8, 1001, 4096}) ExpectRightAt(program, {{{"rows", 5}, {"n", size}}});
}

TEST(OpenSizes, NoNameOfADimensionEntersAKernel) {
  const OpenProgram plain(NormOfRows({Open("a", 8), Open("b", 128)}));
  const OpenProgram odd(NormOfRows({Open("thread */ \"\n#error", 16), Open("size0", 64)}));
  ASSERT_EQ(odd.compiled().program->kernels_size(), plain.compiled().program->kernels_size());
  for (int kernel = 0; kernel < plain.compiled().program->kernels_size(); ++kernel)
    EXPECT_EQ(odd.compiled().program->kernels(kernel).source(),
              plain.compiled().program->kernels(kernel).source());
}

TEST(OpenSizes, ReductionsOfNothingGiveTheirIdentities) {
  Builder b;
  // Long enough for the statistics to be taken in one pass.
  const Value x = b.Input("x", kF32, {Open("rows", 3, 8), Open("n", 20000, 1 << 20)});
  const Value mean = ReduceMean(x, {1}, kKeepDims);
  const Value most = ReduceMax(x, {1}, kKeepDims);
  b.Output("mean", mean);
  b.Output("squares", ReduceSum((x - mean) * (x - mean), {1}));
  b.Output("most", most);
  b.Output("weight", ReduceSum(Exp(x - most), {1}));
  b.Output("total", ReduceSum(x, {0, 1}));
  OpenProgram program(b.Build().value());
  ExpectRightAt(program, {{{"rows", 3}, {"n", 0}},
                          {{"rows", 0}, {"n", 3}},
                          {{"rows", 0}, {"n", 0}},
                          {{"rows", 2}, {"n", 77}}});
}

TEST(OpenSizes, ARowFarLongerThanPlannedIsStillSummedAccurately) {
  constexpr int64_t kLength = 30000;
  Builder b;
  b.Output("y", ReduceSum(b.Input("x", kF32, {2, Open("length", 1)}), {1}));
  const Tensor tenths = Tensor::FromDoubles(kF32, {2, kLength}, std::vector(2 * kLength, 0.1));
  EXPECT_THAT(OpenProgram(b.graph()).RunAt({{"length", kLength}}, {{"x", tenths}}),
              MatchesReference());
}

TEST(OpenSizes, AnIndexIntoAnEmptyAxisIsAFaultAndNoRead) {
  Builder b;
  b.Output("y", Gather(b.Input("table", kF32, {Open("v", 9, 99), 4}),
                       b.Input("ids", kI32, {Open("n", 9, 99)}), 0));
  OpenProgram program(b.Build().value());
  const auto run = [&](int v, int n) {
    return program.RunAt({{"v", v}, {"n", n}}, {{"ids", RandomIntegers(kI32, {n}, 0, 0)}});
  };
  EXPECT_THAT(std::string(run(0, 2).status.message()), HasSubstr("out of range for float32[v, 4]"));
  EXPECT_THAT(run(0, 0), MatchesReference());
  EXPECT_THAT(run(1, 2), MatchesReference());
}

TEST(OpenSizes, ASliceThatWouldLeaveItsTensorIsRefused) {
  Builder b;
  const Expr n = Open("n", 600);
  const Value x = b.Input("x", kF32, {n});
  b.Output("y", x + Slice(b.Input("table", kF32, {512}), 0, 0, n));
  b.Output("z", x + Slice(b.Input("other", kF32, {Open("m", 600)}), 0, 0, n));
  OpenProgram program(b.Build().value());
  ExpectRightAt(program, {{{"n", 512}, {"m", 512}}, {{"n", 0}, {"m", 0}}});
  EXPECT_THAT(std::string(program.RunAt({{"n", 513}, {"m", 600}}).status.message()),
              AllOf(HasSubstr("513"), HasSubstr("512")));
  EXPECT_THAT(std::string(program.RunAt({{"n", 9}, {"m", 8}}).status.message()),
              AllOf(HasSubstr("does not fit size 9 on axis 0 of input 'x' with size 8"),
                    HasSubstr("1 to 8 on axis 0 of input 'x', or else 9 or more on axis 0")));
}

TEST(OpenSizes, ASymbolWithoutAHintIsPlannedForAMiddlingSize) {
  OpenProgram program(NormOfRows({Expr::Symbol("rows", {0, 4096})}));
  EXPECT_EQ(program.compiled().plan.launches[0][0].group.rows.hint(), 128);
  ExpectRightAt(program, {{{"rows", 0}}, {{"rows", 131}}});
}

TEST(OpenSizes, ScansAndScattersServeEverySize) {
  Builder b;
  const Expr n = Open("n", 64, 999), width = Open("width", 64, 999), count = Open("count", 8, 999);
  const Value x = b.Input("x", kI32, {n, width});
  for (int axis : {0, 1}) b.Output(absl::StrCat("scan", axis), b.Add(op::Scan{.axis = axis}, {x}));
  b.Output("put", b.Add(op::Scatter{Combiner::kSum},
                        {x, b.Iota(count), b.Input("updates", kI32, {count, width})}));
  OpenProgram program(b.Build().value());
  for (int size : {0, 1, 301}) {
    ExpectRightAt(program, {{{"n", size}, {"width", 3}, {"count", 5}},
                            {{"n", 3}, {"width", size}, {"count", 5}},
                            {{"n", 7}, {"width", 3}, {"count", size}}});
  }
}

// A projection into heads, and their attention to each other.
Graph SelfAttention(Expr batch, Expr length) {
  Builder b;
  const Value projected =
      MatMul(b.Input("x", kF16, {batch, length, 128}), b.Input("w", kF16, {128, 128}) * 0.1);
  const Value heads = Transpose(Reshape(projected, {batch, length, 2, 64}), {0, 2, 1, 3});
  b.Output("y", MatMul(Softmax(MatMul(heads, Transpose(heads, {0, 1, 3, 2})) * 0.01, -1), heads));
  return b.Build().value();
}

TEST(OpenSizes, DotsKeepNarrowIndicesAsLongAsTheyCanAndThenTakeSmallTiles) {
  OpenProgram program(SelfAttention(Open("batch", 8), Open("length", 512)));
  const Program& runnable = *program.compiled().runnable;
  for (const proto::Step& step : runnable.code.steps()) {
    ASSERT_EQ(step.variants_size(), 2);
    EXPECT_LE(step.variants(1).threads(), 128);
  }
  for (auto [batch, variant] : {std::pair(15000, 0), {17000, 1}}) {
    const Sizes sizes(runnable.code, {batch, 1000});
    const Layout layout = LayOut(runnable.code, runnable.ConstantBytes(), sizes).value();
    for (const Layout::Origin& origin : layout.origins) {
      // With a map for each of its three operands and its result, an attention indexes no element.
      const auto& arguments = runnable.code.steps(origin.step).variants(0).arguments();
      const bool is_mapped =
          std::ranges::count_if(arguments, &proto::Argument::has_tensor_map) == 4;
      EXPECT_EQ(origin.variant, is_mapped ? 0 : variant) << origin.step;
    }
  }
  do {
    for (int length : {0, 1, 131}) ExpectRightAt(program, {{{"batch", 2}, {"length", length}}});
  } while (program.DropFirstVariants());
}

TEST(OpenSizes, ASumOfNoTermsIsZeroOnWarpgroupsToo) {
  const Expr depth = Expr::Symbol("depth", {0, 128}, 8, 64);
  for (bool attends : {false, true}) {
    Builder b;
    const Value keys = Transpose(b.Input("k", kF16, {128, depth}), {1, 0});
    const Value scores = MatMul(b.Input("q", kF16, {128, depth}), keys) * 0.125;
    b.Output("y", attends ? MatMul(Softmax(scores, -1), b.Input("v", kF16, {128, 64})) : scores);
    OpenProgram program(b.graph(), Tiled({Tiling::kWarpgroup, 64, 64, 64, 4, 1}));
    EXPECT_THAT(program.compiled().program->kernels(0).ptx(), Not(HasSubstr("serialised")));
    ExpectRightAt(program, {{{"depth", 0}}, {{"depth", 24}}});
  }
}

TEST(OpenSizes, HeadsOfAnyDepthLeaveTheirScoresToALaunchOfTheirOwn) {
  const Expr depth = Open("depth", 16);
  Builder b;
  const Value keys = Transpose(b.Input("k", kF32, {70, depth}), {1, 0});
  const Value scores = MatMul(b.Input("q", kF32, {50, depth}), keys) * 0.125;
  b.Output("y", MatMul(Softmax(scores, -1), b.Input("v", kF32, {70, 16})));
  OpenProgram program(b.graph());
  ExpectRightAt(program, {{{"depth", 16}}, {{"depth", 300}}});
}

// Only the norm after it reads each product.
Graph NormsBetweenDots(Expr rows) {
  Builder b;
  Value x = b.Input("x", kF32, {rows, 64});
  for (int layer = 0; layer < 2; ++layer)
    x = LayerNorm(MatMul(x, b.Input(absl::StrCat("w", layer), kF32, {64, 64})), {-1}, 1e-5);
  b.Output("y", MatMul(x, b.Input("w", kF32, {64, 64})));
  return b.Build().value();
}

TEST(InPlace, ANormOverwritesTheTensorThatItIsTheLastToRead) {
  const auto apart = [](const Graph& graph, const Backend& backend, const Restraints&) {
    return PlanFusion(graph, backend, {.disabled = {"ContractionIntoReduction"}});
  };
  OpenProgram program(NormsBetweenDots(Open("rows", 256, 4096)), {.planner = apart});
  const proto::Program& code = *program.compiled().program;
  ASSERT_EQ(code.steps_size(), 5);
  const proto::Launch& norm = code.steps(1).variants(0);
  EXPECT_EQ(norm.arguments(0).index(), norm.arguments(1).index());
  const std::string& source = code.kernels(norm.kernel()).source();
  EXPECT_THAT(source.substr(source.rfind("extern \"C\"")), Not(HasSubstr("__restrict__")));
  EXPECT_THAT(code.kernels(norm.kernel()).ptx(), Not(HasSubstr("ld.global.nc")));
  EXPECT_EQ(code.report().arena_bytes(), 2 * 256 * 64 * 4);
  EXPECT_EQ(code.report().peak_live_bytes(), 2 * 256 * 64 * 4);
  ExpectRightAt(program, {{{"rows", 1}}, {{"rows", 301}}});
}

TEST(InPlace, NotWhereAnotherThreadOrLaunchStillReads) {
  for (bool read_later : {false, true}) {
    Builder b;
    const Value w = b.Input("w", kF32, {64, 64});
    const Value t = MatMul(b.Input("x", kF32, {64, 64}), w);
    const Value given = read_later ? t : t * Slice(t, 0, 63, 64, -1);
    const Value y = MatMul(LayerNorm(given, {-1}, 1e-5), w);
    b.Output("y", read_later ? y + t : y);
    const Outcome outcome = Execute(b);
    EXPECT_THAT(outcome, MatchesReference());
    EXPECT_THAT(FindOverwrites(outcome.optimized, outcome.plan), ::testing::IsEmpty());
  }
}

}  // namespace
}  // namespace cinn_like
