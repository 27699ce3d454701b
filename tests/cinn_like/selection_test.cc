// Weighted selections, and the sorts that they replace.
#include <cmath>

#include "hlir/index_ops.h"
#include "tests/cinn_like/dot_harness.h"
#include "tests/runtime/status_matchers.h"

namespace cinn_like {
namespace {

using enum ScalarOp;
using ::testing::AllOf;

int CountOf(const Graph& graph, absl::string_view op) {
  return static_cast<int>(std::ranges::count_if(
      graph.nodes(), [&](const Node& node) { return OpName(node.op) == op; }));
}

// A CPU always sorts.
MATCHER(Selects, "has no sort") {
  return TestsTheCpu() || CountOf(arg.optimized, "sort_keys") == 0;
}
MATCHER(Sorts, "has a sort, and no selection") {
  return CountOf(arg.optimized, "sort_keys") > 0 && CountOf(arg.optimized, "weighted_select") == 0;
}

Tensor Floats(const std::vector<double>& values) {
  Tensor tensor(kF32, {std::ssize(values), 1});
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.Set(i, Scalar::FromDouble(kF32, values[i]));
  return tensor;
}

Value Count(Value mask) { return ReduceSum(Cast(mask, kI64), {-1}, kKeepDims); }
Value RunningSum(Value x) { return Scan(Combiner::kSum, x, -1); }
Value Delayed(Value x) { return Pad(x, -1, 1, -1, ScalarLike(x, 0)); }
Sorted Descending(Value x) { return Sort(x, -1, x.shape().back(), Order::kDescending); }

// Draws one of the `count` greatest weights, from among those that come before `limit` of their
// sum.
Value Sample(Value weights, Expr count, Value limit, Value share) {
  const auto [ranked, tokens] = Sort(weights, -1, count, Order::kDescending);
  const Value kept = ranked * Cast(Less(RunningSum(Delayed(ranked)), limit), kF32);
  return GatherElements(
      tokens, Count(Less(RunningSum(kept), share * ReduceSum(kept, {-1}, kKeepDims))), -1);
}

// Whole weights make every sum exact. The ranks are all one, in long ties, spread over all 32 bits,
// or crowded beside one that is far away.
TEST(WeightedSelect, FindsWhereTheSumReachesTheLimitHoweverTheRanksLie) {
  const std::vector<double> limits = {-1, 0, 1, 77, 300.5, 1e9, NAN};
  const auto rows = std::ssize(limits);
  for (const auto& [length, exceeds] : {std::pair(1003, false), {6000, true}}) {
    Builder b;
    b.Output("y", b.Add(op::WeightedSelect{exceeds}, {b.Input("ranks", kU32, {rows, length}),
                                                      b.Input("weights", kF32, {rows, length}),
                                                      b.Input("limit", kF32, {rows, 1})}));
    OpenProgram program(*b.Build());
    for (const auto& [low, high] :
         {std::pair<int64_t, int64_t>(5, 5), {0xfffffffd, 0xffffffff}, {0, 0xffffffff}, {1, 900}}) {
      Tensor ranks = RandomIntegers(kU32, {rows, length}, low, high);
      for (int64_t row = 0; low == 1 && row < rows; ++row)
        ranks.Set(row * length, Scalar::FromInt(kU32, 0xfffffff0));
      EXPECT_THAT(program.RunAt({}, {{"ranks", ranks},
                                     {"weights", RandomIntegers(kF32, {rows, length}, 0, 2)},
                                     {"limit", Floats(limits)}}),
                  MatchesReferenceExactly())
          << length << " from " << low;
    }
  }
}

TEST(WeightedSelect, FindsNothingInAnOpenRowThatIsEmpty) {
  Builder b;
  const Expr length = Expr::Symbol("length", {0, 900});
  b.Output("y", b.Add(op::WeightedSelect{}, {b.Input("ranks", kU32, {3, length}),
                                             Abs(b.Input("weights", kF32, {3, length})),
                                             b.Input("limit", kF32, {3, 1})}));
  EXPECT_THAT(OpenProgram(*b.Build()).RunAt({{"length", 0}}, {{"limit", Floats({0, 1, NAN})}}),
              MatchesReferenceExactly());
}

TEST(WeightedSelect, IsASortWhereNoChipHoldsTheRow) {
  for (const auto& [target, length] : {std::pair<Target, int>(HostCpu(), 300),
                                       {TestGpu(), 1},
                                       {WithoutClusters(SmallGpu()), 9000}}) {
    Builder b;
    b.Output("y", b.Add(op::WeightedSelect{}, {b.Input("ranks", kU32, {3, length}),
                                               Abs(b.Input("weights", kF32, {3, length})),
                                               b.Input("limit", kF32, {3, 1})}));
    NamedTensors inputs = SmallIntegers(b);
    inputs[2].tensor = Floats({0, 40, 1e9});
    const Outcome outcome = Execute(b, {.target = target, .inputs = inputs});
    EXPECT_THAT(outcome, MatchesReferenceExactly());
    EXPECT_EQ(CountOf(outcome.optimized, "weighted_select"), 0);
  }
}

TEST(Sampler, NeedsNoSortUnderAnySchedule) {
  Builder b;
  b.Output("token", Sample(Abs(b.Input("x", kF32, {3, 2056})), 2056, b.Input("limit", kF32, {3, 1}),
                           b.Input("share", kF32, {3, 1})));
  ExpectUnderEverySchedule(AllOf(MatchesReferenceExactly(), IsOneKernel(), Selects()), b,
                           {.inputs = {{"x", RandomIntegers(kF32, {3, 2056}, -90, 90)},
                                       {"limit", Floats({1, 9000, 1e9})},
                                       {"share", Floats({0.5, 0, 1})}}});
}

TEST(Sampler, TakesTheTopKAndThenTheTopPOfASoftmax) {
  for (int64_t count : {50, 1001}) {
    Builder b;
    const Value weights = Softmax(Cast(b.Input("logits", kBF16, {4, 1001}), kF32) / 0.7, -1);
    b.Output("token",
             Sample(weights, count, b.Constant(kF32, 0.3), b.Input("share", kF32, {4, 1})));
    EXPECT_THAT(Execute(b, {.inputs = {{"share", Floats({0, 0.23, 0.61, 0.97})}}}),
                AllOf(MatchesReferenceExactly(), IsOneKernel(), Selects()));
  }
}

TEST(Sampler, FailsAsTheSortWouldWhereNoSumReachesTheLimit) {
  Builder b;
  b.Output("token", Sample(Abs(b.Input("x", kF32, {1, 600})), 20, b.Constant(kF32, 1e9),
                           b.Constant(kF32, 2)));
  EXPECT_THAT(Execute(b, {.inputs = SmallIntegers(b)}).status, FailsWith("out of range"));
}

TEST(Sampler, TakesAnOpenBatchAndABoundedVocabulary) {
  Builder b;
  const Expr rows = Expr::Symbol("rows", {0, 1 << 20}), length = Expr::Symbol("length", {1, 3000});
  b.Output("token", Sample(Abs(b.Input("x", kF32, {rows, length})), length, b.Constant(kF32, 700),
                           b.Constant(kF32, 0.75)));
  OpenProgram program(*b.Build());
  EXPECT_THAT(program.compiled(), Selects());
  for (const auto& [batch, count] : {std::pair(1, 3000), {5, 1}, {2, 1237}, {0, 8}}) {
    EXPECT_THAT(program.RunAt({{"rows", batch}, {"length", count}},
                              {{"x", RandomIntegers(kF32, {batch, count}, 1, 20)}}),
                MatchesReferenceExactly())
        << count;
  }
}

// The rows have a NaN that comes last or first, an infinity, and a limit that is NaN.
TEST(RunningSumOfASort, ComparesEitherWayAsWrittenWithNanAndInfinity) {
  Tensor x = RandomIntegers(kF32, {5, 600}, -6, 6);
  x.Set(17, Scalar::FromDouble(kF32, NAN));
  x.Set(230, Scalar::FromDouble(kF32, -NAN));
  x.Set(700, Scalar::FromDouble(kF32, INFINITY));
  for (const auto& [order, compare] :
       {std::pair(Order::kAscending, kLess), {Order::kDescending, kLessEqual}}) {
    Builder b;
    const Value ranked = Sort(Abs(b.Input("x", kF32, {5, 600})), -1, 600, order).values;
    const Value limit = b.Input("limit", kF32, {5, 1});
    for (const auto& [name, sums] :
         {std::pair("through", RunningSum(ranked)), {"before", Delayed(RunningSum(ranked))}}) {
      b.Output(absl::StrCat(name, "_below"), Count(Map(compare, {sums, limit})));
      b.Output(absl::StrCat(name, "_above"), Count(Map(compare, {limit, sums})));
    }
    EXPECT_THAT(Execute(b, {.inputs = {{"x", x}, {"limit", Floats({120, INFINITY, NAN, 0, 600})}}}),
                AllOf(MatchesReferenceExactly(), Selects()));
  }
}

TEST(RunningSumOfASort, KeepsTheSortIfAWeightMayBeNegativeOrTheOrderIsRead) {
  for (bool is_read : {false, true}) {
    Builder b;
    const Value x = b.Input("x", kF32, {2, 600});
    const Value ranked = Descending(is_read ? Abs(x) : x).values;
    b.Output("count", Count(Less(RunningSum(ranked), b.Constant(kF32, 30))));
    if (is_read) b.Output("ranked", ranked);
    EXPECT_THAT(Execute(b, {.inputs = SmallIntegers(b)}),
                AllOf(MatchesReferenceExactly(), Sorts()));
  }
}

TEST(RunningSumOfASort, DrawsByItsLastSumAClampedCountOrTheFirstThatIsAbove) {
  Builder b;
  const auto [ranked, tokens] = Descending(Abs(b.Input("x", kF32, {4, 600})));
  const Value sums = RunningSum(ranked);
  const Value limit = Slice(sums, -1, 599, 1) * b.Input("share", kF32, {4, 1});
  b.Output("clamped", GatherElements(tokens, Min(Count(Less(sums, limit)), b.Extent(599)), -1));
  b.Output(
      "first",
      GatherElements(
          tokens, Reduce(Combiner::kArgMax, Cast(Less(limit, sums), kI32), {-1}, kKeepDims), -1));
  EXPECT_THAT(Execute(b, {.inputs = {{"x", RandomIntegers(kF32, {4, 600}, -9, 9)},
                                     {"share", Floats({0, 0.5, 1, 2})}}}),
              AllOf(MatchesReferenceExactly(), Selects()));
}

// As in a top-p of 1. These sums are not exact, but none exceeds the last.
TEST(RunningSumOfASort, NeverExceedsItsLastSum) {
  if (TestsTheCpu()) GTEST_SKIP() << "a scan in vectors may round an earlier sum past the last";
  Builder b;
  const Value sums = RunningSum(Descending(Exp(b.Input("x", kF32, {16, 600}) * 4)).values);
  b.Output("above", Count(Less(Slice(sums, -1, 599, 1) * b.Input("share", kF32, {16, 1}), sums)));
  EXPECT_THAT(Execute(b, {.inputs = {{"share", Floats(std::vector(16, 1.0))}}}),
              AllOf(MatchesReferenceExactly(), Selects()));
}

TEST(RunningSumOfASort, GivesAMaskThatIsShiftedAndScatteredBack) {
  Builder b;
  const Value x = b.Input("x", kF32, {3, 600});
  const auto [ranked, order] = Descending(x);
  // As PyTorch's indices are lowered.
  const Value positions = Select(Less(order, b.Extent(0)), b.Extent(600), order);
  const Value drops = Delayed(Less(b.Constant(kF32, 900), RunningSum(ranked * ranked)));
  b.Output("y", Select(ScatterElements(BroadcastTo(b.Constant(kBool, 0), x.shape()), positions,
                                       drops, -1),
                       b.Constant(kF32, -INFINITY), x));
  EXPECT_THAT(Execute(b, {.inputs = {{"x", RandomIntegers(kF32, {3, 600}, -7, 7)}}}),
              AllOf(MatchesReferenceExactly(), IsOneKernel(), Selects()));
}

TEST(RunningSumOfASort, TakesATopKThatDiffersByRow) {
  Builder b;
  const auto [ranked, tokens] = Descending(Abs(b.Input("x", kF32, {6, 600})));
  const Value kept =
      Select(Less(b.Iota(600), b.Input("k", kI64, {6, 1})), ranked, ScalarLike(ranked, 0));
  b.Output("count", Count(Less(RunningSum(kept), b.Constant(kF32, 1500))));
  b.Output(
      "rest",
      ReduceSum(Select(Map(kEqual, {b.Iota(600), b.Extent(0)}), ScalarLike(kept, 0), kept), {-1}));
  EXPECT_THAT(Execute(b, {.inputs = {{"x", RandomIntegers(kF32, {6, 600}, -9, 9)},
                                     {"k", RandomIntegers(kI64, {6, 1}, -100, 700)}}}),
              AllOf(MatchesReferenceExactly(), Selects()));
}

TEST(SumOfASort, TakesNothingOfAnOpenPartThatIsEmpty) {
  Builder b;
  const Expr length = Expr::Symbol("length", {1, 900});
  const Value ranked = Descending(b.Input("x", kF32, {2, length})).values;
  b.Output("y", ReduceSum(Slice(ranked, -1, 0, length / 2), {-1}));
  OpenProgram program(*b.Build());
  EXPECT_THAT(program.compiled(), Selects());
  for (int count : {1, 2, 3, 900}) {
    EXPECT_THAT(
        program.RunAt({{"length", count}}, {{"x", RandomIntegers(kF32, {2, count}, 1, 20)}}),
        MatchesReferenceExactly())
        << count;
  }
}

TEST(SumOfASort, CountsAnAppendedPartsPlacesFromItsOwnStart) {
  Builder b;
  const Value ranked = Descending(b.Input("x", kF32, {2, 600})).values;
  const Value mask = Concat({Less(ScalarLike(ranked, 0), Slice(ranked, -1, 0, 100)),
                             Less(b.Iota(500), b.Input("k", kI64, {2, 1}))},
                            -1);
  b.Output("y", Count(mask));
  EXPECT_THAT(Execute(b, {.inputs = {{"k", RandomIntegers(kI64, {2, 1}, 20, 300)}}}),
              MatchesReferenceExactly());
}

TEST(Quantile, PutsTheReciprocalOfANegativeZeroFirst) {
  Tensor x = RandomIntegers(kF32, {2, 600}, 1, 900);
  for (int i = 0; i < x.size(); i += 7) x.Set(i, Scalar::FromDouble(kF32, -0.0));
  for (bool divides : {false, true}) {
    Builder b;
    const Value given = b.Input("x", kF32, {2, 600});
    const Value y = divides ? ScalarLike(given, 1) / Sqrt(given) : Map(kRsqrt, {given});
    b.Output("y", Slice(Descending(y).positions, -1, 300, 1));
    EXPECT_THAT(Execute(b, {.inputs = {{"x", x}}}), AllOf(MatchesReferenceExactly(), Selects()));
  }
}

TEST(Sampler, TakesWeightsThatAreClampedAndNormalised) {
  Builder b;
  const Value x = b.Input("x", kF32, {2, 600});
  const Value clamped = Max(x, ScalarLike(x, 0));
  b.Output("token", Sample(clamped / ReduceSum(clamped, {-1}, kKeepDims), 600,
                           b.Constant(kF32, 0.9), b.Constant(kF32, 0.4)));
  EXPECT_THAT(Execute(b), AllOf(MatchesReferenceExactly(), Selects()));
}

TEST(Quantile, IsSelectedAtFixedAndComputedPlacesOfAnyType) {
  for (DType dtype : {kF16, kF32, kI32, kU8}) {
    Builder b;
    const auto [ranked, positions] =
        Sort(b.Input("x", dtype, {3, 777}), -1, 777, Order::kAscending);
    b.Output("middle", Slice(ranked, -1, 388, 2));
    b.Output("last", Slice(positions, -1, 776, 1));
    b.Output("chosen", GatherElements(positions, b.Input("place", kI64, {3, 1}), -1));
    NamedTensors inputs = {{"x", RandomIntegers(dtype, {3, 777}, dtype == kU8 ? 0 : -40, 40)},
                           {"place", RandomIntegers(kI64, {3, 1}, -777, 776)}};
    for (int i = 0; IsFloat(dtype) && i < 777; i += 3)
      inputs[0].tensor.Set(i, Scalar::FromDouble(dtype, i % 2 == 0 ? -0.0 : -NAN));
    EXPECT_THAT(Execute(b, {.inputs = inputs}), AllOf(MatchesReferenceExactly(), Selects()))
        << Name(dtype);
  }
}

TEST(Quantile, OfOneLongRowTakesACluster) {
  Builder b;
  b.Output("y", Slice(Descending(b.Input("x", kF32, {70'000})).positions, 0, 12'345, 1));
  EXPECT_THAT(Execute(b),
              AllOf(MatchesReferenceExactly(), Selects(),
                    IsOneKernel(::testing::Field(&RowSchedule::exchange, Exchange::kCluster))));
}

}  // namespace
}  // namespace cinn_like
