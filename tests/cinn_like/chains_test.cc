// Dots whose left operands are computed from other dots, in one kernel.
#include <array>
#include <limits>
#include <set>

#include "tests/cinn_like/dot_harness.h"

namespace cinn_like {
namespace {

using ::testing::AllOf;
using ::testing::Not;
using ::testing::TestWithParam;
using ::testing::Values;

Value Swapped(Value x) { return Transpose(x, {0, 2, 1}); }

// Whether each key lies after its query.
Value IsAhead(Builder& b, Expr queries, Expr keys) {
  return Less(Reshape(b.Iota(queries), {queries, 1}), b.Iota(keys));
}

void AttentionBackward(Builder& b, DType dtype, Expr queries, Expr keys, int64_t depth,
                       bool causal) {
  const Value q = b.Input("q", dtype, {2, queries, depth});
  const Value dy = b.Input("dy", dtype, {2, queries, depth});
  const Value k = b.Input("k", dtype, {2, keys, depth});
  const Value v = b.Input("v", dtype, {2, keys, depth});
  Value scores = Cast(MatMul(q, Swapped(k)), kF32) * 0.125;
  if (causal) {
    scores = Select(IsAhead(b, queries, keys),
                    ScalarLike(scores, -std::numeric_limits<double>::infinity()), scores);
  }
  const Value weights = Exp(scores - (b.Input("log_sum", kF32, {2, queries, 1}) + 5));
  const Value offsets = b.Input("offsets", kF32, {2, queries, 1});
  const Value of_scores = Cast(weights * (Cast(MatMul(dy, Swapped(v)), kF32) - offsets), dtype);
  b.Output("dq", MatMul(of_scores, k));
  b.Output("dk", MatMul(Swapped(of_scores), q));
  b.Output("dv", MatMul(Swapped(Cast(weights, dtype)), dy));
}

// For each group, its numbers of scores, of products and of key bounds.
std::multiset<std::array<size_t, 3>> FormsOf(const Outcome& outcome) {
  std::multiset<std::array<size_t, 3>> forms;
  for (const PlannedLaunch& launch : outcome.plan.launches) {
    for (const ScheduledGroup& part : launch) {
      if (!part.group.dot) continue;
      const DotTraits traits(part.group);
      forms.insert({traits.scores.size(), traits.products.size(), traits.key_bounds.size()});
    }
  }
  return forms;
}

using Forms = std::multiset<std::array<size_t, 3>>;

class EachChain : public TestWithParam<Tiling> {
 protected:
  static DType dtype() { return GetParam().instruction == Tiling::kScalar ? kF32 : kF16; }
  static Outcome Run(const Builder& b, NamedTensors inputs = {}) {
    Outcome outcome = Execute(b, Tiled(GetParam(), std::move(inputs)));
    EXPECT_THAT(outcome,
                AllOf(MatchesReference(), RunsOn(GetParam().instruction), HasNoBankConflicts()));
    return outcome;
  }
};

TEST_P(EachChain, AnAttentionsBackwardPassIsOneChainForQueriesAndOneForKeys) {
  Builder b;
  AttentionBackward(b, dtype(), 150, 170, 16, /*causal=*/true);
  EXPECT_EQ(FormsOf(Run(b)), Forms({{2, 1, 1}, {2, 2, 1}}));
}

TEST_P(EachChain, SkipsOnlyTheTilesInWhichAllWeightsVanish) {
  for (bool both : {false, true}) {
    Builder b;
    const Value scores =
        MatMul(b.Input("q", dtype(), {2, 200, 16}), b.Input("k", dtype(), {2, 16, 200}));
    const Value masked = Select(IsAhead(b, 200, 200), ScalarLike(scores, 0), scores);
    const Value v = b.Input("v", dtype(), {2, 200, 16});
    b.Output("y", MatMul(masked * 0.25, v));
    b.Output("z", MatMul((both ? masked : scores) * 0.5, v));
    EXPECT_EQ(FormsOf(Run(b, SmallIntegers(b))), Forms({{1, 2, both ? 1U : 0U}}));
  }
}

// clang-format off
INSTANTIATE_TEST_SUITE_P(, EachChain, Values(
    Tiling{Tiling::kScalar, 32, 16, 16, 2, 1},
    Tiling{Tiling::kWarp, 64, 16, 32, 4, 1, /*stages=*/2, /*splits=*/2},
    Tiling{Tiling::kWarpgroup, 128, 16, 32, 8, 1, /*stages=*/3, /*splits=*/1, /*band=*/1, /*persistent_blocks=*/2}));
// clang-format on

TEST(Chain, AGatedUnitRunsWithItsDownProjectionUnderEverySchedule) {
  Builder b;
  const Value x = b.Input("x", kF16, {3000, 24});
  const Value gate = MatMul(x, b.Input("gate", kF16, {24, 88}));
  const Value hidden = Tanh(gate) * MatMul(x, b.Input("up", kF16, {24, 88}));
  b.Output("y", MatMul(hidden, b.Input("down", kF16, {88, 24})) + x);
  EXPECT_EQ(FormsOf(CompileOnly(b, {.target = H100()})), Forms({{2, 1, 0}}));
  ExpectUnderEverySchedule(MatchesReference(), b);
  EXPECT_EQ(FormsOf(CompileOnly(b, {.numerics = Numerics::kStrict})).count({2, 1, 0}), 0);
}

TEST(Chain, TakesOpenSizes) {
  Builder b;
  AttentionBackward(b, kF16, Expr::Symbol("queries", {0, 4096}, 1, 512),
                    Expr::Symbol("keys", {0, 4096}, 1, 512), 16, /*causal=*/true);
  OpenProgram program(b.graph());
  EXPECT_EQ(FormsOf(program.compiled()), Forms({{2, 1, 1}, {2, 2, 1}}));
  for (auto [queries, keys] : {std::pair(70, 130), {1, 33}, {0, 5}, {9, 0}})
    EXPECT_THAT(program.RunAt({{"queries", queries}, {"keys", keys}}), MatchesReference());
}

// Two copies of the dot could disagree on which scores are positive.
TEST(Chain, ASensitiveDotIsComputedOnce) {
  Builder b;
  const Value q = b.Input("q", kF16, {2, 512, 16});
  const Value scores = MatMul(q, b.Input("k", kF16, {2, 16, 512}));
  const Value signs = Cast(Less(ScalarLike(scores, 0), scores), kF16);
  b.Output("rows", MatMul(signs, q));
  b.Output("columns", MatMul(Swapped(signs), q));
  for (const auto& [dots, products, bounds] : FormsOf(CompileOnly(b))) EXPECT_EQ(dots, 0);
}

MATCHER(HasAHeadStart, "") {
  return std::ranges::any_of(arg.plan.launches, [](const PlannedLaunch& launch) {
    return launch[0].group.dot && DotTraits(launch[0].group).head_start;
  });
}

Value Projection(Builder& b, const std::string& name, DType dtype, Expr depth) {
  return MatMul(b.Input(name, dtype, {250, depth}), b.Input(name + "_w", dtype, {depth, 136}));
}

TEST(HeadStart, AShortProductStartsTheSumsOfALongOne) {
  const Tiling taking_turns{.instruction = Tiling::kWarpgroup,
                            .m = 64,
                            .n = 64,
                            .k = 64,
                            .warps_m = 4,
                            .band = 2,
                            .persistent_blocks = 2,
                            .consumers = 2,
                            .cluster = 2};
  for (const Tiling& tiling : {kScalarTiles, kWarpTiles, kWarpgroupTiles, taking_turns}) {
    Builder b;
    const DType dtype = tiling.instruction == Tiling::kScalar ? kF32 : kF16;
    const Value update = Projection(b, "short", dtype, 24) * b.Input("scale", dtype, {136}) * 0.5;
    b.Output("y", Relu(Projection(b, "long", dtype, 72) + b.Input("bias", dtype, {136}) + update));
    EXPECT_THAT(Execute(b, Tiled(tiling, SmallIntegers(b))),
                AllOf(MatchesReferenceExactly(), IsOneKernel(), HasAHeadStart()));
    EXPECT_THAT(CompileOnly(b, {.numerics = Numerics::kStrict}), Not(HasAHeadStart()));
  }
}

TEST(HeadStart, NeedsBothResultsForNothingButTheirSum) {
  using Use = Value (*)(Value, Value);
  for (Use use : std::initializer_list<Use>{[](Value a, Value c) { return a * c; },
                                            [](Value a, Value c) { return Relu(a) + c; },
                                            [](Value a, Value c) { return (a + c) * a; },
                                            [](Value a, Value c) { return (a + c) * c; }}) {
    Builder b;
    b.Output("y", use(Projection(b, "long", kF32, 72), Projection(b, "short", kF32, 5)));
    EXPECT_THAT(Execute(b, {.inputs = SmallIntegers(b)}),
                AllOf(MatchesReferenceExactly(), Not(HasAHeadStart())));
  }
}

TEST(Chain, AnAttentionDropsItsWeightsOnTheWay) {
  for (DType dtype : {kF32, kF16}) {
    Builder b;
    const Shape shape = {3, 200, 24};
    const Value scores =
        MatMul(b.Input("q", dtype, shape), Transpose(b.Input("k", dtype, shape), {0, 2, 1}));
    const Value seen = Map(ScalarOp::kLessEqual, {b.Iota(200), Reshape(b.Iota(200), {200, 1})});
    const Value weights = Softmax(Select(seen, scores * 0.25, ScalarLike(scores, -INFINITY)), -1);
    const Value kept =
        Map(ScalarOp::kLess, {b.Input("rows", dtype, {3, 200, 1}), b.Input("keys", dtype, {200})});
    b.Output("y",
             MatMul(Select(kept, weights, ScalarLike(weights, 0)) * 2, b.Input("v", dtype, shape)));
    ExpectUnderEverySchedule(AllOf(MatchesReference(), IsOneKernel()), b);
  }
}

// The first row sees no key, so its softmax is NaN.
TEST(Chain, AnEmptyRowGivesZerosOnlyIfAllItsWeightsAreReplaced) {
  for (int form = 0; form < 3; ++form) {
    Builder b;
    const Shape shape = {2, 150, 16};
    const Value scores =
        MatMul(b.Input("q", kF16, shape), Transpose(b.Input("k", kF16, shape), {0, 2, 1}));
    const Value seen = Map(ScalarOp::kLess, {b.Iota(150), Reshape(b.Iota(150), {150, 1})});
    const Value weights = Softmax(Select(seen, scores, ScalarLike(scores, -INFINITY)), -1);
    const Value zero = ScalarLike(weights, 0);
    const Value left = form == 0   ? Select(seen, weights, zero) / 0.75
                       : form == 1 ? Select(b.Input("kept", kBool, {150}), weights, zero)
                                   : weights * Cast(seen, kF16);
    b.Output("y", MatMul(left, b.Input("v", kF16, shape)));
    ExpectUnderEverySchedule(AllOf(MatchesReference(), IsOneKernel()), b);
  }
}

TEST(Chain, AHiddenLayerThatTwoHeadsReadIsComputedOnce) {
  Builder b;
  const Value hidden =
      Relu(MatMul(b.Input("x", kF32, {1024, 256}), b.Input("w", kF32, {256, 1024})));
  for (int64_t width : {96, 64})
    b.Output(absl::StrCat("y", width),
             MatMul(hidden, b.Input(absl::StrCat("w", width), kF32, {1024, width})));
  EXPECT_THAT(FormsOf(CompileOnly(b)), ::testing::Each(std::array<size_t, 3>{0, 1, 0}));
}

TEST(Chain, ReadsAndStoresRolledTensorsWhereTheyLie) {
  const auto rolled = [](Value x, int64_t axis, int64_t by) {
    return Concat({Slice(x, axis, by, x.shape()[axis] - by), Slice(x, axis, 0, by)}, axis);
  };
  Builder b;
  const Value x = rolled(rolled(b.Input("x", kF16, {6, 49, 32}), 1, 3), 0, 5);
  const Value y = MatMul(Softmax(MatMul(x, Transpose(x, {0, 2, 1})) * 0.125, -1), x);
  b.Output("y", rolled(rolled(y, 1, 46), 0, 1));
  ExpectUnderEverySchedule(AllOf(MatchesReference(), IsOneKernel()), b);
}

TEST(AllPairs, TheNearestPointIsOneKernelAndTheFirstOfEqualsOrOfNans) {
  Builder b;
  const Value offset = b.Input("a", kF32, {300, 1, 3}) - b.Input("b", kF32, {1100, 3});
  b.Output("nearest", Reduce(Combiner::kArgMin, ReduceSum(offset * offset, {-1}), {-1}));
  NamedTensors inputs = SmallIntegers(b);
  ExpectUnderEverySchedule(AllOf(MatchesReferenceExactly(), IsOneKernel()), b, {.inputs = inputs});
  for (int64_t point : {70, 74, 900})
    inputs[1].tensor.Set(3 * point, Scalar::FromDouble(kF32, NAN));
  ExpectUnderEverySchedule(MatchesReferenceExactly(), b, {.inputs = inputs});
}

}  // namespace
}  // namespace cinn_like
