// Every combiner through every way of joining partial results.
#include <algorithm>
#include <cmath>

#include "tests/cinn_like/greedy_plan.h"
#include "tests/cinn_like/kernel_harness.h"

namespace cinn_like {
namespace {

constexpr int64_t kRows = 4;
constexpr int64_t kLength = 32771;

// Row 0 is full of ties, row 1 has two NaNs or two maxima far apart, row 2 holds only the type's
// lowest value, and row 3 has its extremes at its very ends.
Tensor HardRows(DType type) {
  Tensor rows = RandomIntegers(type, {kRows, kLength}, 0, 1);
  const Scalar special = IsFloat(type) ? Scalar::FromDouble(type, NAN) : Scalar::Highest(type);
  rows.Set(kLength + 9000, special);
  rows.Set(kLength + 27001, special);
  for (int64_t i = 0; i < kLength; ++i) {
    rows.Set(2 * kLength + i, Scalar::Lowest(type));
    rows.Set(3 * kLength + i, Scalar::FromInt(type, i == 0 ? -1 : i == kLength - 1 ? 3 : 1));
  }
  return rows;
}

// Each field of each combiner that applies to x's type.
std::vector<Value> AllReductions(Value x, int axis) {
  using enum Combiner;
  std::vector<Value> results;
  for (Combiner combiner :
       {kSum, kProduct, kMax, kMin, kArgMax, kArgMin, kMoments, kMaxAndExpSum}) {
    for (int field = 0; field < FieldCount(combiner); ++field) {
      const op::Reduce reduce{combiner, {axis}, field};
      const Type operand = x.type();
      if (InferType(reduce, {&operand}).ok()) results.push_back(x.builder().Add(reduce, {x}));
    }
  }
  return results;
}

void OutputAll(const std::vector<Value>& values) {
  for (Value value : values) {
    const Node& node = value.builder().graph()[value.id()];
    value.builder().Output(absl::StrCat(OpName(node.op), value.id()), value);
  }
}

std::function<void(Plan&)> Require(Exchange exchange) {
  return [exchange](Plan& plan) {
    for (PlannedLaunch& launch : plan.launches) {
      for (ScheduledGroup& part : launch) {
        if (!part.group.reduces()) continue;
        const auto others = std::stable_partition(
            part.schedules.begin(), part.schedules.end(),
            [&](const RatedSchedule& rated) { return ExchangeOf(rated.schedule) == exchange; });
        ASSERT_NE(others, part.schedules.begin()) << "no schedule has this exchange";
        part.schedules.erase(others, part.schedules.end());
      }
    }
  };
}

class EveryCombiner : public ::testing::TestWithParam<DType> {
 protected:
  Outcome ExecuteWith(Exchange exchange) {
    return Execute(b_, {.target = SmallGpu(),
                        .inputs = {{"x", HardRows(GetParam())}},
                        .planner = PlanGreedily,
                        .edit_plan = Require(exchange)});
  }

  // Makes every thread of a row use every result.
  void BroadcastBack(const std::vector<Value>& results) {
    Value differences = Cast(x_, kI32);
    for (Value result : results) {
      const Value less = Less(Cast(x_, result.dtype()), Reshape(result, {kRows, 1}));
      differences = differences * 2 + Cast(less, kI32);
    }
    b_.Output("differences", differences);
  }

  Builder b_;
  const Value x_ = b_.Input("x", GetParam(), {kRows, kLength});
};

TEST_P(EveryCombiner, IsRightWithinABlock) {
  OutputAll(AllReductions(x_, 1));
  EXPECT_THAT(ExecuteWith(Exchange::kNone), MatchesReference());
}

TEST_P(EveryCombiner, IsRightWhenTheLastBlockFinishes) {
  OutputAll(AllReductions(x_, 1));
  EXPECT_THAT(ExecuteWith(Exchange::kLastBlock), MatchesReference());
}

TEST_P(EveryCombiner, IsRightAcrossACluster) {
  if (CardOf(TestGpu()).max_cluster == 1) GTEST_SKIP() << "this GPU has no clusters";
  const std::vector<Value> results = AllReductions(x_, 1);
  OutputAll(results);
  BroadcastBack(results);
  EXPECT_THAT(ExecuteWith(Exchange::kCluster), MatchesReference());
}

TEST_P(EveryCombiner, IsRightAcrossTheGrid) {
  const std::vector<Value> results = AllReductions(x_, 1);
  OutputAll(results);
  BroadcastBack(results);
  EXPECT_THAT(ExecuteWith(Exchange::kGrid), MatchesReference());
}

TEST_P(EveryCombiner, IsRightAcrossRows) {
  // The hard rows become the columns of a kernel that also reduces each of its own rows.
  const Value columns = Transpose(x_, {1, 0});
  b_.Output("rows", ReduceMax(columns, {1}));
  std::vector<Value> results = AllReductions(columns, 0);
  std::erase_if(results, [&](Value result) { return result.dtype() != x_.dtype(); });
  OutputAll(results);
  const Outcome outcome =
      Execute(b_, {.inputs = {{"x", HardRows(GetParam())}}, .planner = PlanGreedily});
  ASSERT_THAT(outcome, ::testing::AllOf(MatchesReference(), IsOneKernel()));
  EXPECT_EQ(outcome.plan.launches[0][0].group.rows, kLength);
}

TEST_P(EveryCombiner, IsRightInEveryLoopNestOfTheCpu) {
  std::vector<Value> results = AllReductions(x_, 1);
  OutputAll(results);
  // Row 3 ties with its mean, whose last bit depends on the order of the sum.
  std::erase_if(results, [&](Value result) {
    return *b_.graph()[result.id()].As<op::Reduce>() == op::Reduce{Combiner::kMoments, {1}, 0};
  });
  BroadcastBack(results);
  ExpectUnderEverySchedule(
      MatchesReference(), b_,
      {.target = HostCpu(), .inputs = {{"x", HardRows(GetParam())}}, .planner = PlanGreedily});
}

INSTANTIATE_TEST_SUITE_P(Reduction, EveryCombiner,
                         ::testing::Values(kBool, kI8, kU64, kF16, kF32, kF64),
                         [](const auto& info) { return std::string(Name(info.param)); });

}  // namespace
}  // namespace cinn_like
