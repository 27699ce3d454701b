// Scans, sorts and scatters.
#include <cmath>

#include "absl/strings/match.h"
#include "cinn_like/compile.h"
#include "hlir/index_ops.h"
#include "runtime/executor/executor.h"
#include "runtime/jit/jit.h"
#include "runtime/program/program.h"
#include "tests/cinn_like/dot_harness.h"
#include "tests/runtime/status_matchers.h"

namespace cinn_like {
namespace {

TEST(Scan, FoldsAlongAnyAxisOfAnyLength) {
  // Parts of a warp, several warps over several stretches, and one thread for each line.
  const std::vector<std::pair<Shape, int>> cases = {
      {{37, 13}, 1}, {{3, 2501}, 1}, {{2, 70, 5}, 1}, {{6, 9000}, 0}, {{1}, 0}};
  for (const auto& [shape, axis] : cases) {
    Builder b;
    b.Output("y", b.Add(op::Scan{Combiner::kSum, axis}, {b.Input("x", kF16, shape)}));
    EXPECT_THAT(Execute(b, {.inputs = SmallIntegers(b)}), MatchesReferenceExactly())
        << ToString(shape);
  }
}

TEST(Scan, TakesEachCombinerThroughAReversingView) {
  for (auto [combiner, dtype] :
       {std::pair(Combiner::kProduct, kI64), {Combiner::kMax, kF32}, {Combiner::kMin, kI8}}) {
    Builder b;
    b.Output("y",
             b.Add(op::Scan{combiner, 1}, {Slice(b.Input("x", dtype, {40, 19}), 1, 18, 19, -1)}));
    EXPECT_THAT(Execute(b, {.inputs = SmallIntegers(b)}), MatchesReferenceExactly())
        << Name(combiner);
  }
}

TEST(Scan, FusesWithTheRowWorkAroundIt) {
  Builder b;
  const Value x = b.Input("x", kF32, {5, 3000});
  const Value sums = Scan(Combiner::kSum, x * x, -1);
  b.Output("y", sums - Reduce(Combiner::kMax, sums, {-1}, kKeepDims));
  ExpectUnderEverySchedule(AllOf(MatchesReferenceExactly(), IsOneKernel()), b,
                           {.inputs = SmallIntegers(b)});
}

TEST(Scan, SharesALongRowAmongBlocks) {
  Builder b;
  b.Output("y", Scan(Combiner::kSum, b.Input("x", kI32, {200'000}), 0));
  ExpectUnderEverySchedule(MatchesReferenceExactly(), b, {.inputs = SmallIntegers(b)});
}

TEST(Sort, IsStableInRegistersInSharedMemoryAndInTheWorkspace) {
  const std::vector<std::array<int64_t, 3>> cases = {
      {9, 60, 2}, {3, 700, 8}, {4, 33, 33}, {2, 1000, 50}, {1, 20'000, 20'000}, {1, 20'000, 40}};
  for (const auto& [rows, length, count] : cases) {
    Builder b;
    const auto [values, positions] =
        Sort(b.Input("x", kF16, {rows, length}), -1, count, Order::kDescending);
    b.Output("values", values);
    b.Output("positions", positions);
    EXPECT_THAT(Execute(b, {.inputs = SmallIntegers(b)}), MatchesReferenceExactly())
        << count << " of " << length;
  }
}

MATCHER(SortsByDigits, "has a radix sort") {
  return TestsTheCpu() || std::ranges::any_of(arg.program->kernels(), [](const auto& kernel) {
           return absl::StrContains(kernel.source(), "place_keys<");
         });
}

// With ties, NaN, and a length that leaves the last warps empty.
TEST(Sort, ByDigitsIsStable) {
  constexpr int64_t kLength = 131'101;
  Builder b;
  b.Output("y", Sort(b.Input("x", kF32, {kLength}), 0, kLength, Order::kAscending).positions);
  Tensor x = RandomIntegers(kF32, {kLength}, -9'000'000, 9'000'000);
  for (int i = 0; i < kLength; i += 2)
    x.Set(i, Scalar::FromDouble(kF32, i % 6 == 0 ? NAN : (i % 5 - 2) * 0.0));
  EXPECT_THAT(Execute(b, {.inputs = {{"x", x}}}),
              AllOf(MatchesReferenceExactly(), SortsByDigits()));
}

// In one block and across the grid.
TEST(Scatter, SortsEachTablesIndicesByDigitsUnderEverySchedule) {
  Builder b;
  b.Output("y", b.Add(op::Scatter{},
                      {b.Input("data", kF32, {2, 40, 1}), b.Input("indices", kI64, {2, 9001}),
                       b.Input("updates", kF32, {2, 9001, 1})}));
  const TestOptions options{.inputs = {{"indices", RandomIntegers(kI64, {2, 9001}, -2, 41)}}};
  EXPECT_THAT(CompileOnly(b, options), SortsByDigits());
  ExpectUnderEverySchedule(MatchesReferenceExactly(), b, options);
}

// The last update of each row wins only if the sort is stable. An open table's passes are counted
// as the program runs.
TEST(Scatter, SortsByAsManyDigitsAsItsTableHas) {
  const auto scatter = [](Expr rows, Expr count) {
    Builder b;
    b.Output("y", b.Add(op::Scatter{},
                        {b.Input("data", kF32, {rows, 1}), b.Input("indices", kI64, {count}),
                         b.Input("updates", kF32, {count, 1})}));
    return *b.Build();
  };
  OpenProgram open(scatter(Expr::Symbol("rows", {0, int64_t{1} << 33}, 1, 300),
                           Expr::Symbol("count", {0, 1 << 30}, 1, 40'000)));
  EXPECT_THAT(open.compiled(), SortsByDigits());
  for (const auto& [rows, count] : {std::pair(3, 12'001), {256, 77}, {70'000, 33'001}}) {
    const NamedTensors inputs = {{"indices", RandomIntegers(kI64, {count}, -2, rows + 1)}};
    EXPECT_THAT(OpenProgram(scatter(rows, count)).RunAt({}, inputs), MatchesReferenceExactly());
    EXPECT_THAT(open.RunAt({{"rows", rows}, {"count", count}}, inputs), MatchesReferenceExactly())
        << rows;
  }
}

// The best lie together in the last piece, which is not whole, or are tied over many pieces.
TEST(Sort, OfAFewLooksOnlyAtTheBestPiecesOfALongRow) {
  Builder b;
  const Value x = Cast(b.Input("x", kF16, {3, 9001}), kF32) * b.Input("scale", kF32, {3, 1});
  const auto [values, positions] = Sort(x, -1, 20, Order::kDescending);
  b.Output("values", values);
  b.Output("positions", positions);
  Tensor given = RandomIntegers(kF16, {3, 9001}, -50, 50);
  for (int i = 8990; i < 9001; ++i) given.Set(i, Scalar::FromDouble(kF16, i % 2 == 0 ? NAN : 99));
  for (int i = 9001; i < 2 * 9001; ++i) given.Set(i, Scalar::FromDouble(kF16, -INFINITY));
  for (const Target& target : {TestGpu(), Target(HostCpu())}) {
    const Outcome outcome =
        Execute(b, {.target = target,
                    .inputs = {{"x", given}, {"scale", RandomIntegers(kF32, {3, 1}, 1, 3)}}});
    EXPECT_THAT(outcome, MatchesReferenceExactly());
    for (const Node& node : outcome.optimized.nodes()) {
      const Expr length =
          node.Is<op::Sort>() ? outcome.optimized[node.operands[0]].type.shape.back() : 0;
      EXPECT_LT(length.value(), 1000);
    }
  }
}

TEST(Sort, FindsAFewWideValuesAmongTiesOfTheirHighHalves) {
  for (int64_t spread : {int64_t{3}, int64_t{3} << 32}) {
    Builder b;
    b.Output("y", Sort(b.Input("x", kI64, {3, 200}), -1, 45, Order::kAscending).positions);
    EXPECT_THAT(
        Execute(b, {.inputs = {{"x", RandomIntegers(kI64, {3, 200}, -spread, 5 * spread)}}}),
        MatchesReferenceExactly());
  }
  Builder b;
  b.Output("y", Sort(b.Input("x", kI64, {12}), 0, 3, Order::kAscending).positions);
  Tensor x = RandomIntegers(kI64, {12}, int64_t{1} << 32, int64_t{1} << 32);
  x.Set(9, Scalar::FromInt(kI64, 0xffffffff));
  x.Set(0, Scalar::FromInt(kI64, (int64_t{1} << 32) + 1));
  EXPECT_THAT(Execute(b, {.inputs = {{"x", x}}}).outputs.at(0).tensor.ToDoubles(),
              ::testing::ElementsAre(9, 1, 2));
}

TEST(Scan, OnACpuKeepsAProductAtZero) {
  Builder b;
  b.Output("y", Scan(Combiner::kProduct, b.Input("x", kF32, {100}), 0));
  Tensor x = RandomIntegers(kF32, {100}, 1000, 1000);
  x.Set(0, Scalar::FromInt(kF32, 0));
  const Outcome outcome = Execute(b, {.target = HostCpu(), .inputs = {{"x", x}}});
  EXPECT_THAT(outcome.outputs.at(0).tensor.ToDoubles(), ::testing::Each(0));
}

TEST(Sort, PutsNanLastAndKeepsTheZerosInTheirOrder) {
  for (DType dtype : {kBF16, kF32, kF64}) {
    Builder b;
    b.Output("y", Sort(b.Input("x", dtype, {7}), 0, 7, Order::kAscending).positions);
    Tensor x = RandomIntegers(dtype, {7}, 0, 0);
    const std::array<double, 7> values = {-NAN, 0.0, INFINITY, -0.0, NAN, -INFINITY, 0.0};
    for (int i = 0; i < 7; ++i) x.Set(i, Scalar::FromDouble(dtype, values[i]));
    const Outcome outcome = Execute(b, {.inputs = {{"x", x}}});
    ASSERT_THAT(outcome, MatchesReferenceExactly());
    EXPECT_THAT(outcome.outputs[0].tensor.ToDoubles(), ::testing::ElementsAre(5, 1, 3, 6, 2, 0, 4));
  }
}

TEST(Sort, OfAFewFusesWithASoftmaxBeforeAndAfter) {
  Builder b;
  const auto [weights, experts] =
      Sort(Softmax(b.Input("x", kF32, {40, 64}), -1), -1, 4, Order::kDescending);
  b.Output("weights", weights / Reduce(Combiner::kSum, weights, {-1}, kKeepDims));
  b.Output("experts", experts);
  EXPECT_THAT(Execute(b, {.inputs = SmallIntegers(b)}), AllOf(MatchesReference(), IsOneKernel()));
}

TEST(Scatter, FoldsAnIndexThatTakesMostOfTheUpdates) {
  Builder b;
  const Value indices = Map(ScalarOp::kMax, {b.Input("indices", kI64, {3000, 1}), b.Extent(0)});
  b.Output("y", ScatterNd(b.Input("data", kF32, {40, 8}), indices,
                          b.Input("updates", kF32, {3000, 8}), Combiner::kSum));
  NamedTensors inputs = SmallIntegers(b);
  for (NamedTensor& input : inputs) {
    if (input.name == "indices") input.tensor = RandomIntegers(kI64, {3000, 1}, -900, 39);
  }
  ExpectUnderEverySchedule(MatchesReferenceExactly(), b, {.inputs = inputs});
}

// The second entry's position, or the index that is read from the updated cache, is out of range.
TEST(State, IsAsItWasOnTheDeviceAfterARunThatFails) {
  for (bool checks_late : {false, true}) {
    Builder b;
    const Value cache =
        UpdateCache(b.Input("cache", kI64, {2, 9, 4}), b.Input("new", kI64, {2, 1, 4}),
                    b.Input("at", kI64, {2}), 1, /*circular=*/false);
    b.Output("updated", cache);
    if (checks_late) b.Output("y", Gather(b.Input("table", kF32, {5}), cache, 0));
    const Target target = TestGpu();
    const absl::StatusOr<Program> program = Compile(
        *b.Build(),
        {.target = target, .cache_dir = DefaultCacheDir(), .in_place = {{"updated", "cache"}}});
    ASSERT_THAT(program, Succeeds());
    ASSERT_TRUE(program->code.outputs(0).starts_as_input());
    NamedTensors inputs = {{"cache", RandomIntegers(kI64, {2, 9, 4}, 0, 4)},
                           {"new", RandomIntegers(kI64, {2, 1, 4}, 7, 7)},
                           {"at", RandomIntegers(kI64, {2}, 3, 3)}};
    if (checks_late) inputs.push_back({"table", RandomIntegers(kF32, {5}, 0, 4)});
    if (!checks_late) inputs[2].tensor.Set(1, Scalar::FromInt(kI64, 9));
    const std::shared_ptr<Driver> driver = OpenTestDevice(target);
    const auto executor = Executor::Create(*program, driver.get());
    ASSERT_THAT((*executor)->Run(inputs), FailsWith("out of range"));
    Tensor after(kI64, {2, 9, 4});
    ASSERT_THAT(driver->Download(after.data(), (*executor)->output_address(0), after.byte_size()),
                Succeeds());
    EXPECT_EQ(after, inputs[0].tensor) << checks_late;
  }
}

TEST(Scatter, AppliesRepeatedIndicesInOrderAndDropsThoseOutOfRange) {
  for (auto [rows, width] : {std::pair(700, 1), {9, 300}, {50, 6}}) {
    for (std::optional<Combiner> combiner :
         {std::optional<Combiner>(), std::optional(Combiner::kSum)}) {
      Builder b;
      b.Output("y", b.Add(op::Scatter{combiner},
                          {b.Input("data", kF32, {rows, width}), b.Input("indices", kI64, {101}),
                           b.Input("updates", kF32, {101, width})}));
      NamedTensors inputs = SmallIntegers(b);
      inputs[1].tensor = RandomIntegers(kI64, {101}, -2, rows + 1);
      EXPECT_THAT(Execute(b, {.inputs = inputs}), MatchesReferenceExactly()) << rows;
    }
  }
}

// In bfloat16, 256 + 1 is 256.
TEST(Scatter, SumsManyNarrowUpdatesInFloat32) {
  Builder b;
  b.Output("y", b.Add(op::Scatter{Combiner::kSum},
                      {b.Input("data", kBF16, {2, 3}), b.Input("indices", kI64, {1000}),
                       b.Input("updates", kBF16, {1000, 3})}));
  const NamedTensors inputs = {{"indices", RandomIntegers(kI64, {1000}, 0, 1)},
                               {"updates", RandomIntegers(kBF16, {1000, 3}, 1, 1)}};
  EXPECT_THAT(Execute(b, {.inputs = inputs}), MatchesReference());
}

}  // namespace
}  // namespace cinn_like
