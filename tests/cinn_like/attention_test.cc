#include <limits>

#include "tests/cinn_like/dot_harness.h"

namespace cinn_like {
namespace {

using ::testing::AllOf;
using ::testing::TestWithParam;
using ::testing::Values;

constexpr double kMasked = -std::numeric_limits<double>::infinity();

struct AttentionSizes {
  int64_t queries = 150, keys = 150, depth = 40, width = 40;
};

Value Scores(Builder& b, DType dtype, AttentionSizes sizes) {
  const Value keys = b.Input("k", dtype, {2, sizes.keys, sizes.depth});
  return MatMul(b.Input("q", dtype, {2, sizes.queries, sizes.depth}), Transpose(keys, {0, 2, 1})) *
         0.25;
}

void Attend(Builder& b, Value weights, AttentionSizes sizes) {
  b.Output("y", MatMul(weights, b.Input("v", weights.dtype(), {2, sizes.keys, sizes.width})));
}

// Hides the keys that lie more than `ahead` after their query, or more than `behind` before it.
Value Banded(Value scores, int64_t ahead, std::optional<int64_t> behind = {}) {
  Builder& b = scores.builder();
  const Value key = b.Iota(scores.shape().back());
  const auto query = [&](int64_t shift) {
    return Reshape(b.Iota(scores.shape().end()[-2], shift), {scores.shape().end()[-2], 1});
  };
  Value hidden = Less(query(ahead), key);
  if (behind) hidden = Map(ScalarOp::kOr, {hidden, Less(key, query(-*behind))});
  return Select(hidden, ScalarLike(scores, kMasked), scores);
}

class EachAttention : public TestWithParam<Tiling> {
 protected:
  static DType dtype() { return GetParam().instruction == Tiling::kScalar ? kF32 : kF16; }
  static Outcome Run(const Builder& b, NamedTensors inputs = {}, Tiling tiling = GetParam()) {
    Outcome outcome = Execute(b, Tiled(tiling, std::move(inputs)));
    EXPECT_THAT(outcome, AllOf(MatchesReference(), IsOneKernel(), RunsOn(tiling.instruction)));
    return outcome;
  }
};

TEST_P(EachAttention, SkipsTheTilesThatABandHides) {
  const AttentionSizes sizes{.queries = 200, .keys = 230, .depth = 16};
  std::vector<int64_t> traffic;
  for (int masks = 0; masks < 3; ++masks) {
    Builder b;
    const Value scores = Scores(b, dtype(), sizes);
    Attend(b,
           Softmax(masks == 0 ? scores
                              : Banded(scores, 30, masks == 2 ? std::optional(17) : std::nullopt),
                   -1),
           sizes);
    for (const LaunchCounters& counters : Run(b).counters) {
      traffic.push_back(0);
      for (const BufferTraffic& buffer : counters.buffers) traffic.back() += buffer.accessed_bytes;
    }
  }
  for (size_t i = 1; i < traffic.size(); ++i) EXPECT_LT(traffic[i], traffic[i - 1]);
}

// Some pairs of tiles straddle two matrices, and some tiles have no steps.
TEST(Attention, PersistentBlocksTakeMaskedTilesInPairs) {
  const AttentionSizes sizes{.queries = 300, .keys = 300, .depth = 16};
  for (int64_t ahead : {0, -70}) {
    Builder b;
    Attend(b, Softmax(Banded(Scores(b, kF16, sizes), ahead), -1), sizes);
    EXPECT_THAT(Execute(b, Tiled({Tiling::kWarpgroup, 64, 48, 64, 4, 1, /*stages=*/2, /*splits=*/1,
                                  /*band=*/1, /*persistent_blocks=*/2})),
                MatchesReference());
  }
}

// A slow rise leaves the weights' base behind for several steps, and a steep one moves it in each.
TEST_P(EachAttention, FollowsScoresThatKeepRising) {
  const AttentionSizes sizes{.queries = 20, .keys = 400};
  Builder b;
  const Value slopes = Reshape(Cast(b.Iota(sizes.queries, -4), kF32) * 0.02, {sizes.queries, 1});
  const Value scores =
      Cast(Scores(b, dtype(), sizes), kF32) + slopes * Cast(b.Iota(sizes.keys), kF32);
  Attend(b, Cast(Softmax(scores * 0.75, -1), dtype()), sizes);
  Run(b);
}

TEST_P(EachAttention, TakesAnyChangeOfTheScoresAndAnyMask) {
  const AttentionSizes sizes{.queries = 70, .keys = 93, .depth = 64, .width = 24};
  Builder b;
  const Value capped =
      Tanh(Scores(b, dtype(), sizes)) * 5 + b.Input("bias", dtype(), {sizes.queries, sizes.keys});
  Attend(b,
         Softmax(Select(b.Input("keep", kBool, {2, 1, sizes.keys}), capped,
                        ScalarLike(capped, kMasked)),
                 -1),
         sizes);
  Run(b);
}

// The first 140 queries see no key, which is a whole tile of them and a part of the next.
TEST_P(EachAttention, AFullyMaskedRowIsNanUnlessTheGraphGuardsIt) {
  for (int guard = 0; guard < 3; ++guard) {
    Builder b;
    const Value scores = Banded(Scores(b, dtype(), {}), -140);
    const Value weights = Softmax(scores, -1);
    const Value none_seen =
        Reduce(Combiner::kMin, Map(ScalarOp::kEqual, {scores, ScalarLike(scores, kMasked)}), {-1},
               kKeepDims);
    Attend(b,
           guard == 0 ? weights
                      : Select(guard == 1 ? none_seen : Map(ScalarOp::kIsNan, {weights}),
                               ScalarLike(weights, 0), weights),
           {});
    const Outcome outcome = Run(b);
    ASSERT_FALSE(outcome.outputs.empty());
    EXPECT_EQ(std::isnan(outcome.outputs[0].tensor.Get(0).ToDouble()), guard == 0);
  }
}

// The greatest score keeps rising past the weights' base, and the first rows see no key.
TEST_P(EachAttention, StoresTheStatisticsOfItsRows) {
  const AttentionSizes sizes{.queries = 70, .keys = 300, .width = 56};
  for (int splits : {1, 2}) {
    Tiling tiling = GetParam();
    if (splits > 1 && (tiling.instruction == Tiling::kWarpgroup || TestsTheCpu())) continue;
    tiling.splits = splits;
    Builder b;
    Value scores = Cast(Scores(b, dtype(), sizes), kF32) + Cast(b.Iota(sizes.keys), kF32) * 0.04;
    scores = splits == 1 ? Select(Less(Reshape(b.Iota(70), {70, 1}), b.Constant(kI64, 3)),
                                  ScalarLike(scores, kMasked), scores)
                         : scores * 0.75;
    const Value most = ReduceMax(scores, {-1}, kKeepDims);
    Attend(b, Cast(Softmax(scores, -1), dtype()), sizes);
    b.Output("most", most);
    b.Output("log_sum",
             Transpose(Log(ReduceSum(Exp(scores - most), {-1}, kKeepDims)) + most, {1, 0, 2}));
    const Outcome outcome = Run(b, {}, tiling);
    ASSERT_EQ(outcome.plan.launches.size(), 1);
    EXPECT_TRUE(DotTraits(outcome.plan.launches[0][0].group).stores_statistics);
  }
}

// The attention's own mask becomes -inf, which times 0 would be NaN.
TEST(Attention, OtherReadersOfItsSoftmaxKeepAFiniteMask) {
  const AttentionSizes sizes{.queries = 288, .keys = 288, .depth = 8, .width = 8};
  Builder b;
  const Value product = Scores(b, kF32, sizes);
  const Value is_ahead =
      Less(Reshape(b.Iota(sizes.queries), {sizes.queries, 1}), b.Iota(sizes.keys));
  const Value scores =
      Select(is_ahead, ScalarLike(product, std::numeric_limits<float>::lowest()), product);
  Attend(b, Softmax(scores, -1), sizes);
  const Value targets = Select(is_ahead, ScalarLike(product, 0), Tanh(product) + 1);
  b.Output("loss", ReduceSum(LogSoftmax(scores, -1) * targets, {-1}));
  // This one divides by the softmax's sum, and is no softmax.
  const Value sum = b.Add(op::Reduce{Combiner::kMaxAndExpSum, {2}, /*field=*/1}, {scores});
  b.Output("other", MatMul(scores * 1e-38 / Reshape(sum, {2, sizes.queries, 1}),
                           b.Input("w", kF32, {2, sizes.keys, 8})));
  EXPECT_THAT(Execute(b), MatchesReference());
}

TEST_P(EachAttention, ARowOfHugeNegativeScoresIsUniform) {
  const AttentionSizes sizes{.queries = 20, .keys = 140};
  Builder b;
  const Value scores = Cast(Scores(b, dtype(), sizes), kF32);
  const Value masked =
      Select(b.Input("keep", kBool, {2, sizes.queries, 1}), scores, ScalarLike(scores, -3.4e38));
  Attend(b, Cast(Softmax(masked, -1), dtype()), sizes);
  Run(b);
}

TEST_P(EachAttention, ReadsGroupedHeadsAndWritesMergedOnesInPlace) {
  Builder b;
  const auto heads = [&](const std::string& name, int64_t count) {
    const Value x = Transpose(b.Input(name, dtype(), {2, 45, count, 32}), {0, 2, 1, 3});
    return Reshape(BroadcastTo(Reshape(x, {2, count, 1, 45, 32}), {2, count, 6 / count, 45, 32}),
                   {2, 6, 45, 32});
  };
  const Value queries = heads("q", 6) * 0.4;
  const Value weights = Softmax(MatMul(queries, Transpose(heads("k", 2), {0, 1, 3, 2}) * 0.4), -1);
  b.Output("y", Reshape(Transpose(MatMul(weights, heads("v", 2)), {0, 2, 1, 3}), {2, 45, 192}));
  Tiling tiling = GetParam();
  tiling.persistent_blocks = tiling.instruction == Tiling::kWarpgroup ? 5 : 0;
  Run(b, {}, tiling);
}

// A cache that is joined to new keys is no strided matrix, nor are zeros around one.
TEST_P(EachAttention, ReadsPaddedKeysAndValues) {
  Builder b;
  const auto padded = [&](const std::string& name) {
    const Value x = b.Input(name, dtype(), {2, 90, 32});
    return Pad(x, 1, 3, 4, ScalarLike(x, 0));
  };
  const Value queries = padded("q");
  const Value weights = Softmax(MatMul(queries, Transpose(padded("k"), {0, 2, 1})) * 0.25, -1);
  b.Output("y", MatMul(weights, padded("v")));
  Run(b);
}

INSTANTIATE_TEST_SUITE_P(Attention, EachAttention,
                         Values(Tiling{Tiling::kScalar, 64, 48, 16, 4, 1},
                                Tiling{Tiling::kWarp, 128, 48, 32, 4, 1, 3},
                                Tiling{Tiling::kWarpgroup, 128, 48, 64, 8, 1}),
                         [](const auto& info) {
                           return std::string(
                               std::array{"Scalar", "Warp", "Warpgroup"}[info.param.instruction]);
                         });

TEST(Attention, HeadsOf128InBfloat16HaveNoBankConflicts) {
  const AttentionSizes sizes{200, 200, 128, 128};
  Builder b;
  Attend(b, Softmax(Banded(Scores(b, kBF16, sizes), 0), -1), sizes);
  for (Tiling tiling :
       {Tiling{Tiling::kWarp, 64, 128, 64, 4, 1}, Tiling{Tiling::kWarpgroup, 128, 128, 128, 8, 1}})
    EXPECT_THAT(Execute(b, Tiled(tiling)),
                AllOf(MatchesReference(), RunsOn(tiling.instruction), HasNoBankConflicts()));
}

TEST(Attention, ASingleQuerySplitsItsKeysOverBlocks) {
  const AttentionSizes sizes{.queries = 1, .keys = 3001, .depth = 64, .width = 64};
  for (DType dtype : {kF16, kF32}) {
    Builder b;
    // Some blocks see only masked keys.
    const Value scores = Scores(b, dtype, sizes);
    const Value hidden = Less(b.Iota(sizes.keys), b.Input("first", kI64, {1}));
    Attend(b, Softmax(Select(hidden, ScalarLike(scores, kMasked), scores), -1), sizes);
    const Outcome outcome =
        Execute(b, {.inputs = {{"first", RandomIntegers(kI64, {1}, 1500, 1500)}}});
    ASSERT_THAT(outcome, AllOf(MatchesReference(), IsOneKernel()));
    if (TestsTheCpu()) continue;
    EXPECT_GT(TilingOf(outcome.plan.launches[0][0].schedule()).splits, 1);
  }
}

TEST(Attention, FewQueriesShareTheirKeysAndStopAtALengthThatIsData) {
  for (auto [dtype, depth, transposed] :
       {std::tuple(kF32, 64, false), {kBF16, 40, false}, {kF16, 24, true}}) {
    Builder b;
    const Value keys = transposed
                           ? b.Input("k", dtype, {2, 1, depth, 1100})
                           : Transpose(b.Input("k", dtype, {2, 1, 1100, depth}), {0, 1, 3, 2});
    const Value scores = MatMul(b.Input("q", dtype, {2, 3, 1, depth}), keys) * 0.25;
    const Value hidden = Less(b.Input("last", kI64, {2, 1, 1, 1}), b.Iota(1100));
    b.Output("y", MatMul(Softmax(Select(hidden, ScalarLike(scores, kMasked), scores), -1),
                         b.Input("v", dtype, {2, 1, 1100, 48})));
    for (int last : {0, 70, 1099, 5000}) {
      const Outcome outcome =
          Execute(b, {.inputs = {{"last", RandomIntegers(kI64, {2, 1, 1, 1}, last / 2, last)}}});
      ASSERT_THAT(outcome, AllOf(MatchesReference(), IsOneKernel())) << last;
      const Group& group = outcome.plan.launches.back()[0].group;
      EXPECT_EQ(group.dot->m, 3);
      EXPECT_TRUE(DotTraits(group).last_key.has_value());
    }
  }
}

TEST(Attention, APaddingMaskIsSearchedForItsLastKey) {
  const AttentionSizes sizes{.queries = 1, .keys = 700, .depth = 64, .width = 64};
  Builder b;
  const Value scores = Scores(b, kF16, sizes);
  const Value seen = b.Input("seen", kBool, {sizes.keys});
  Attend(b, Softmax(Select(seen, scores, ScalarLike(scores, kMasked)), -1), sizes);
  Tensor mask = RandomIntegers(kBool, {sizes.keys}, 0, 1);
  for (int i = 130; i < 700; ++i) mask.Set(i, Scalar::FromInt(kBool, 0));
  const Outcome outcome = Execute(b, {.inputs = {{"seen", mask}}});
  ASSERT_THAT(outcome, MatchesReference());
  ASSERT_EQ(outcome.plan.launches.size(), 2);
  const Group& group = outcome.plan.launches[1][0].group;
  EXPECT_TRUE(group.has_scores() && DotTraits(group).last_key.has_value());
}

// Between them the two masks hide every key, so each has the same weight.
TEST(Attention, TwoFiniteMasksThatAreDataBoundNothing) {
  const AttentionSizes sizes{.queries = 2, .keys = 300, .depth = 16, .width = 16};
  Builder b;
  Value scores = Scores(b, kF32, sizes);
  const Value lowest = ScalarLike(scores, std::numeric_limits<float>::lowest());
  NamedTensors masks;
  for (const char* name : {"inner", "outer"}) {
    scores = Select(b.Input(name, kBool, {sizes.keys}), scores, lowest);
    masks.push_back({name, RandomIntegers(kBool, {sizes.keys}, 0, 0)});
  }
  masks[1].tensor.Set(5, Scalar::FromInt(kBool, 1));
  Attend(b, Softmax(scores, -1), sizes);
  EXPECT_THAT(Execute(b, {.inputs = masks}), MatchesReference());
}

TEST(Attention, ScoresMayComeFromMemoryAndHeadsMayBeOdd) {
  Builder given;
  Attend(given, Softmax(given.Input("scores", kF16, {2, 33, 150}), -1), {});
  EXPECT_THAT(Execute(given), AllOf(MatchesReference(), IsOneKernel()));
  for (DType dtype : {kF16, kF64}) {
    const AttentionSizes sizes{5, 7, 3, 9};
    Builder odd;
    Attend(odd, Softmax(Scores(odd, dtype, sizes), -1), sizes);
    EXPECT_THAT(Execute(odd), AllOf(MatchesReference(), IsOneKernel()));
  }
}

// With whole numbers and one key that outweighs the rest, TF32 rounds nothing.
TEST(Attention, Tf32PairsEachWeightWithItsOwnValue) {
  Builder b;
  const Value key = b.Iota(40);
  const Value chosen = Map(ScalarOp::kEqual, {key, b.Input("chosen", kI64, {2, 20, 1})});
  const Value scores = b.Add(op::Dot{.tf32 = true},
                             {b.Input("q", kF32, {2, 20, 16}), b.Input("k", kF32, {2, 16, 40})});
  const Value weights = Softmax(Select(chosen, scores, ScalarLike(scores, kMasked)), -1);
  b.Output("y", b.Add(op::Dot{.tf32 = true}, {weights, b.Input("v", kF32, {2, 40, 16})}));
  NamedTensors inputs = SmallIntegers(b);
  inputs[0].tensor = RandomIntegers(kI64, {2, 20, 1}, 0, 39);
  EXPECT_THAT(Execute(b, {.inputs = inputs}),
              AllOf(MatchesReferenceExactly(), IsOneKernel(), RunsOn(Tiling::kWarp)));
}

}  // namespace
}  // namespace cinn_like
