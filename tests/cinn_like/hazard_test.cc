// The smallest cases of faults that kernels have had, or that their structure invites.
#include "tests/cinn_like/greedy_plan.h"
#include "tests/cinn_like/kernel_harness.h"

namespace cinn_like {
namespace {

TEST(Hazard, AConcatOfHundredsOfTensorsIsSplit) {
  Builder b;
  std::vector<Value> parts;
  for (int i = 0; i < 500; ++i) parts.push_back(b.Input(absl::StrCat("x", i), kF32, {1 + i % 3}));
  b.Output("y", Concat(parts, 0));
  EXPECT_THAT(Execute(b), MatchesReferenceExactly());
}

TEST(Hazard, AStackOfManyVectorsIsStoredPartByPartUnderEverySchedule) {
  for (const int64_t length : {512, 531}) {
    Builder b;
    std::vector<Value> parts;
    for (int i = 0; i < 70; ++i) parts.push_back(b.Input(absl::StrCat("x", i), kF32, {1, length}));
    b.Output("y", Concat(parts, 0));
    ExpectUnderEverySchedule(MatchesReferenceExactly(), b);
  }
}

TEST(Hazard, AGatherInAConcatChecksOnlyItsOwnIndices) {
  Builder b;
  // Outside its part the index loads as zero, and zero less one hundred is out of range.
  const Value ids = b.Input("ids", kI32, {37}) - 100;
  b.Output("y", Concat({b.Input("x", kF32, {50}), Gather(b.Input("table", kF32, {7}), ids, 0)}, 0));
  ExpectUnderEverySchedule(MatchesReference(), b,
                           {.inputs = {{"ids", RandomIntegers(kI32, {37}, 93, 106)}}});
}

TEST(Hazard, PaddingAppliesAfterItsProducer) {
  Builder b;
  const Value padded = Pad(Exp(b.Input("x", kF32, {3, 29})), 1, 2, 4, b.Constant(kF32, 0));
  b.Output("y", ReduceSum(padded, {1}));
  ExpectUnderEverySchedule(MatchesReference(), b);
}

TEST(Hazard, ArgMaxCountsInLogicalOrderThroughAReversedView) {
  Builder b;
  const Value reversed = Slice(b.Input("x", kF16, {5, 264}), 1, 263, 264, -1);
  b.Output("y", Reduce(Combiner::kArgMax, reversed, {1}));
  ExpectUnderEverySchedule(MatchesReference(), b,
                           {.inputs = {{"x", RandomIntegers(kF16, {5, 264}, 0, 3)}}});
}

TEST(Hazard, VarianceOfALongRowSurvivesALargeMean) {
  Builder b;
  b.Output("y", Cast(LayerNorm(b.Input("x", kF32, {2, 20001}), {1}, 1e-5), kF16));
  EXPECT_THAT(Execute(b, {.inputs = {{"x", RandomIntegers(kF32, {2, 20001}, 9998, 10002)}}}),
              MatchesReference());
}

TEST(Hazard, SoftmaxOfALongRowSurvivesBlocksOfOnlyMinusInfinity) {
  Tensor x = RandomIntegers(kF32, {2, 40000}, -3, 3);
  for (int64_t i = 0; i < x.size(); ++i) {
    if (i < 39000 || i >= 40000) x.Set(i, Scalar::Lowest(kF32));
  }
  Builder b;
  b.Output("y", Softmax(b.Input("x", kF32, {2, 40000}), -1));
  EXPECT_THAT(Execute(b, {.inputs = {{"x", x}}}), MatchesReference());
}

TEST(Hazard, AStoreThatOnlySeemsToReadColumnSumsIsWritten) {
  Builder b;
  const Value x = b.Input("x", kF32, {64, 32});
  const Value columns = ReduceSum(x, {0});
  b.Output("rows", ReduceMax(x, {1}));
  b.Output("columns", columns);
  const Value joined = Reshape(Concat({columns, b.Input("z", kF32, {32})}, 0), {4, 16});
  b.Output("y", Slice(joined, 0, 3, 1));
  EXPECT_THAT(Execute(b, {.planner = PlanGreedily}), MatchesReference());
}

TEST(Hazard, AStoredSixteenBitMaximumEqualsTheElementThatItCameFrom) {
  Builder b;
  const Value x = b.Input("x", kF16, {33, 200}) * b.Input("scale", kF16, {200});
  const Value largest = ReduceMax(x, {1}, kKeepDims);
  b.Output("found", ReduceMax(Map(ScalarOp::kEqual, {x, largest}), {1}));
  b.Output("largest", largest);
  const Outcome outcome = Execute(b);
  ASSERT_THAT(outcome, MatchesReferenceExactly());
  EXPECT_THAT(outcome.outputs[0].tensor.ToDoubles(), ::testing::Each(1));
}

}  // namespace
}  // namespace cinn_like
