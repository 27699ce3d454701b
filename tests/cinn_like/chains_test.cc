// Dots whose left operands are computed from other dots, in one kernel.
#include <array>
#include <limits>
#include <set>

#include "tests/cinn_like/dot_harness.h"

namespace cinn_like {
namespace {

using ::testing::AllOf;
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
  const Value x = b.Input("x", kF16, {300, 24});
  const Value gate = MatMul(x, b.Input("gate", kF16, {24, 333}));
  const Value hidden = Tanh(gate) * MatMul(x, b.Input("up", kF16, {24, 333}));
  b.Output("y", MatMul(hidden, b.Input("down", kF16, {333, 24})) + x);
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

}  // namespace
}  // namespace cinn_like
