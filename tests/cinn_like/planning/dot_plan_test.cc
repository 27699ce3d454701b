#include <limits>

#include "passes/analysis/dot_traits.h"
#include "passes/cuda/dots/dots.h"
#include "passes/cuda/grid.h"
#include "tests/cinn_like/planning/plan_matchers.h"

namespace cinn_like {
namespace {

using ::testing::AllOf;

Value Linear(Value x, const std::string& name, int64_t outputs) {
  return MatMul(x,
                Transpose(x.builder().Input(name, x.dtype(), {outputs, x.shape().back()}), {1, 0}));
}

const Tiling& TilingOf(const Planned& planned) {
  return cinn_like::TilingOf(planned.first().schedule());
}

Planned PlanWithLibraries(const Builder& builder) {
  Planned planned{Optimize(builder.Build().value(), Numerics::kDefault)};
  planned.plan = PlanFusion(planned.graph, *BackendFor(H100(), Libraries::kAllowed));
  return planned;
}

std::optional<LibraryCall> CallFor(const Builder& builder) {
  const Planned planned = PlanFor(builder);
  EXPECT_THAT(planned, HasLaunches(1));
  return cuda::MatchLibraryCall(planned.first().group);
}

TEST(DotPlan, ALargeLinearLayerIsOneKernelOnEachTargetsBestInstruction) {
  for (const Gpu& target : KnownGpus()) {
    Builder b;
    const DType type = target.arch < 80 ? kF16 : kBF16;
    b.Output("y", Gelu(Linear(b.Input("x", type, {8, 1024, 1024}), "w", 4096) +
                       b.Input("bias", type, {4096})));
    const Planned planned = PlanFor(b, target);
    EXPECT_THAT(planned, AllOf(HasLaunches(1), MovesOnlyTheFloor()));
    EXPECT_EQ(planned.first().group.dot->m, 8192);
    EXPECT_EQ(TilingOf(planned).instruction, target.arch == 90 ? Tiling::kWarpgroup : Tiling::kWarp)
        << planned;
    // The tensor cores of sm_120 are slow enough for a smaller tile to keep them fed.
    EXPECT_GE(TilingOf(planned).m * TilingOf(planned).n, target.arch == 120 ? 128 * 64 : 128 * 128)
        << planned;
  }
}

TEST(DotPlan, GateAndUpShareAKernelWithTheirProduct) {
  Builder b;
  const Value x = b.Input("x", kF16, {4096, 2048});
  const Value gate = Linear(x, "gate", 5632);
  b.Output("y", gate * Sigmoid(gate) * Linear(x, "up", 5632));
  EXPECT_THAT(PlanFor(b), AllOf(HasLaunches(1), MovesOnlyTheFloor()));
}

TEST(DotPlan, QueriesKeysAndValuesShareALaunchAtAnyWidths) {
  for (int64_t narrow : {2048, 512}) {
    Builder b;
    const Value x = b.Input("x", kF16, {2048, 2048});
    b.Output("q", Linear(x, "wq", 2048));
    b.Output("k", Linear(x, "wk", narrow));
    b.Output("v", Linear(x, "wv", narrow));
    EXPECT_THAT(PlanFor(b), AllOf(HasLaunches(1), MovesOnlyTheFloor()));
  }
}

TEST(DotPlan, FewRowsDequantiseOnTheWayAndFillTheGpu) {
  Builder b;
  const Value weights =
      Cast(b.Input("w", kI8, {2048, 8192}), kF16) * b.Input("scale", kF16, {2048, 1});
  b.Output("y", MatMul(b.Input("x", kF16, {5, 8192}), Transpose(weights, {1, 0})));
  const Planned planned = PlanFor(b);
  EXPECT_THAT(planned, AllOf(HasLaunches(1), MovesOnlyTheFloor()));
  EXPECT_EQ(TilingOf(planned).m, 16);
  EXPECT_GE(BlocksOf(*planned.first().group.dot, TilingOf(planned), H100().sm_count).value(), 128)
      << planned;
}

TEST(DotPlan, ACostlyPrologueOfManyRowsIsStoredOnce) {
  Builder b;
  b.Output("y", Linear(Gelu(b.Input("x", kF16, {4096, 4096})), "w", 4096));
  EXPECT_THAT(PlanFor(b), AllOf(HasLaunches(2), IsCutBy("cost")));
}

TEST(DotPlan, WideChainedDotsStayApart) {
  Builder b;
  b.Output("y", Linear(Relu(Linear(b.Input("x", kF16, {256, 512}), "first", 512)), "second", 512));
  EXPECT_THAT(PlanFor(b), AllOf(HasLaunches(2), IsCutBy("limit")));
}

TEST(DotPlan, CausalAttentionIsOneKernelThatKnowsItsBound) {
  Builder b;
  const Shape shape = {8, 16, 1024, 64};
  const Value scores =
      MatMul(b.Input("q", kF16, shape), Transpose(b.Input("k", kF16, shape), {0, 1, 3, 2}));
  const Value seen = Map(ScalarOp::kLessEqual, {b.Iota(1024), Reshape(b.Iota(1024), {1024, 1})});
  const Value mask =
      Select(seen, b.Constant(kF16, 0), b.Constant(kF16, -std::numeric_limits<double>::infinity()));
  b.Output("y", MatMul(Softmax(scores * 0.125 + mask, -1), b.Input("v", kF16, shape)));
  const Planned planned = PlanFor(b);
  ASSERT_THAT(planned, AllOf(HasLaunches(1), MovesOnlyTheFloor()));
  const DotTraits traits(planned.first().group);
  ASSERT_EQ(traits.key_bounds.size(), 1);
  EXPECT_TRUE(traits.key_bounds[0].above);
  EXPECT_EQ(traits.key_bounds[0].last_seen, traits.shape.m_index());
}

// A row of nothing but such scores is uniform, and so depends on every key.
TEST(DotPlan, AFiniteMaskSkipsNothing) {
  Builder b;
  const Value scores = MatMul(b.Input("q", kF16, {4, 512, 64}), b.Input("k", kF16, {4, 64, 512}));
  // The first query sees no key.
  const Value hidden = Less(Reshape(b.Iota(512, -1), {512, 1}), b.Iota(512));
  b.Output("y", MatMul(Softmax(Select(hidden, ScalarLike(scores, -65504), scores), -1),
                       b.Input("v", kF16, {4, 512, 64})));
  const Planned planned = PlanFor(b);
  ASSERT_THAT(planned, HasLaunches(1));
  EXPECT_TRUE(DotTraits(planned.first().group).key_bounds.empty());
}

TEST(Library, TakesALargePlainMatmulAndLeavesAnEpilogueThatItLacks) {
  Builder plain;
  plain.Output("y", Linear(plain.Input("x", kF16, {4096, 4096}), "w", 4096));
  EXPECT_TRUE(TilingOf(PlanWithLibraries(plain)).library);
  EXPECT_FALSE(TilingOf(PlanFor(plain)).library);

  Builder fused;
  const Value wide = Linear(fused.Input("x", kF16, {8192, 768}), "w", 3072);
  fused.Output("y", wide * Sigmoid(wide));
  const Planned planned = PlanWithLibraries(fused);
  EXPECT_THAT(planned, HasLaunches(1));
  EXPECT_FALSE(TilingOf(planned).library);
}

TEST(Library, TakesARaggedMatmulAtAboutTheCostOfAnEvenOne) {
  const auto microseconds = [](int64_t rows) {
    Builder b;
    b.Output("y", Linear(b.Input("x", kBF16, {rows, 5120}), "w", 1024));
    const Planned planned = PlanWithLibraries(b);
    EXPECT_TRUE(TilingOf(planned).library) << planned;
    return planned.first().microseconds();
  };
  EXPECT_LT(microseconds(769), 1.01 * microseconds(768));
}

TEST(Library, IsRatedOnTheWholeCardWhateverOurMargin) {
  Builder b;
  b.Output("y", Linear(b.Input("x", kF16, {4096, 4096}), "w", 4096));
  const Planned planned = PlanFor(b);
  const DotTraits traits(planned.first().group);
  EXPECT_EQ(cuda::LibraryMicroseconds(traits, H100().Reserving(24)),
            cuda::LibraryMicroseconds(traits, H100()));
}

TEST(Library, GainsNothingWhereDramIsTheLimit) {
  Builder b;
  const Value x = b.Input("x", kF16, {16, 4096});
  const Value gate = Linear(x, "gate", 14336);
  b.Output("y", gate * Sigmoid(gate) * Linear(x, "up", 14336));
  const Planned planned = PlanWithLibraries(b);
  EXPECT_THAT(planned, AllOf(HasLaunches(1), MovesOnlyTheFloor()));
}

TEST(Library, DescribesViewsBiasResidualAndActivation) {
  Builder b;
  const Value x = Slice(b.Input("x", kF16, {3, 200, 96}), 2, 16, 64);
  const Value w = Transpose(b.Input("w", kF16, {3, 40, 64}), {0, 2, 1});
  b.Output("y", GeluTanh(b.Input("residual", kF16, {200, 40}) + MatMul(x, w) +
                         b.Input("bias", kF16, {40})));
  const std::optional<LibraryCall> call = CallFor(b);
  ASSERT_TRUE(call && call->bias && call->residual);
  const auto layout = [](const LibraryMatrix& matrix) {
    return std::tuple(matrix.offset.value(), matrix.stride.value(), matrix.batch_stride.value(),
                      matrix.transposed);
  };
  EXPECT_EQ(layout(call->a), std::tuple(16, 96, 200 * 96, false));
  EXPECT_EQ(layout(call->b), std::tuple(0, 64, 40 * 64, true));
  EXPECT_EQ(layout(*call->residual), std::tuple(0, 40, 0, false));
  EXPECT_EQ(layout(call->d), std::tuple(0, 40, 200 * 40, false));
  EXPECT_TRUE(call->gelu_tanh);
}

TEST(Library, TakesAnUnroundedSumWithItsBiasAndLeavesTheNormSixteenBits) {
  Builder b;
  const Value x = b.Input("x", kF16, {4096, 4096});
  const auto linear = [&](Value input, const std::string& name) {
    return MatMul(input, b.Input(name, kF16, {4096, 4096}), {.sum = op::Dot::kUnrounded}) +
           b.Input(name + ".bias", kF16, {4096});
  };
  b.Output("y", LayerNorm(linear(GeluTanh(linear(x, "up")), "down"), {1}, 1e-5));
  const Planned planned = PlanWithLibraries(b);
  ASSERT_THAT(planned, HasLaunches(3));
  for (int launch : {0, 1}) {
    const ScheduledGroup& part = planned.plan.launches[launch][0];
    ASSERT_TRUE(cinn_like::TilingOf(part.schedule()).library) << planned;
    EXPECT_TRUE(cuda::MatchLibraryCall(part.group)->bias);
    EXPECT_EQ(cuda::MatchLibraryCall(part.group)->gelu_tanh, launch == 0);
  }
}

TEST(DotPlan, AnAttentionWithUnroundedScoresIsOneKernelOfTensorCopies) {
  for (op::Dot::Sum sum : {op::Dot::kRounded, op::Dot::kUnrounded}) {
    Builder b;
    const Value q = b.Input("q", kF16, {32, 2048, 64}) * 0.125;
    const Value scores = Cast(MatMul(q, b.Input("k", kF16, {32, 64, 2048}), {.sum = sum}), kF32);
    b.Output("y", MatMul(Cast(Softmax(scores, -1), kF16), b.Input("v", kF16, {32, 2048, 64})));
    const Planned planned = PlanFor(b);
    ASSERT_THAT(planned, AllOf(HasLaunches(1), MovesOnlyTheFloor()));
    EXPECT_EQ(TilingOf(planned).instruction, Tiling::kWarpgroup);
    for (const DotOperand& operand : DotTraits(planned.first().group).operands)
      EXPECT_TRUE(operand.strided);
  }
}

TEST(Library, RefusesWhatOnlyLooksLikeItsEpilogues) {
  const std::vector<std::function<Value(Value)>> epilogues = {
      [](Value y) { return Gelu(y); },
      [](Value y) { return y * 0.5 * (Tanh((y + y * y * y * 0.05) * 0.7978845608) + 1); },
      [](Value y) { return Relu(y); },
      [](Value y) { return GeluTanh(y) + y.builder().Input("after", kF16, y.shape()); },
      [](Value y) { return y + y.builder().Input("by_row", kF16, {64, 1}); },
      [](Value y) { return y + y; },
      [](Value y) { return Cast(y, kF32); },
      [](Value y) { return Transpose(y, {1, 0}); }};
  for (const auto& epilogue : epilogues) {
    Builder b;
    b.Output("y", epilogue(Linear(b.Input("x", kF16, {64, 64}), "w", 64)));
    EXPECT_FALSE(CallFor(b)) << ToString(b.graph());
  }
}

}  // namespace
}  // namespace cinn_like
