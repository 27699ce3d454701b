#include <set>

#include "tests/cinn_like/planning/plan_matchers.h"

namespace cinn_like {
namespace {

using ::testing::AllOf;
using ::testing::Not;

auto IsOneKernelAtTheFloor() { return AllOf(HasLaunches(1), MovesOnlyTheFloor()); }

TEST(Fusion, AnElementwiseChainIsOneKernel) {
  Builder b;
  const Value x = b.Input("x", kF32, {4096, 1024});
  b.Output("y", Tanh(x * x + b.Input("bias", kF32, {1024})) * x);
  EXPECT_THAT(PlanFor(b), IsOneKernelAtTheFloor());
}

TEST(Fusion, SoftmaxIsOneKernelAtAnyRowLength) {
  for (int64_t length : {1, 7, 1031, 32000, 50257, 400'000}) {
    Builder b;
    b.Output("y", Softmax(b.Input("x", kF16, {512, length}), /*axis=*/-1));
    EXPECT_THAT(PlanFor(b), IsOneKernelAtTheFloor()) << length;
  }
}

TEST(Fusion, AProducerThatIsAlsoAnOutputIsStoredOnTheWay) {
  Builder b;
  const Value sum = b.Input("x", kF16, {8192, 768}) + b.Input("residual", kF16, {8192, 768});
  b.Output("sum", sum);
  b.Output("y", LayerNorm(sum, {-1}, 1e-5));
  EXPECT_THAT(PlanFor(b), IsOneKernelAtTheFloor());
}

TEST(Fusion, SiblingReductionsReadTheirInputOnce) {
  Builder b;
  const Value x = b.Input("x", kF32, {8192, 1024});
  b.Output("sum", ReduceSum(x, {1}));
  b.Output("max", ReduceMax(x, {1}));
  b.Output("doubled", x * 2);
  const Planned planned = PlanFor(b);
  EXPECT_THAT(planned, IsOneKernelAtTheFloor());
  EXPECT_EQ(planned.plan.launches[0].size(), 1) << "they share rows, and not just a launch";
}

TEST(Fusion, RowsAreFoundThroughReshapesAndTransposes) {
  Builder b;
  const Value x = b.Input("x", kF16, {8, 256, 12, 64});
  const Value normal = RmsNorm(Reshape(x, {2048, 12, 64}), {-1}, 1e-5);
  b.Output("y", Exp(Transpose(Reshape(normal, {8, 256, 12, 64}), {0, 2, 1, 3})));
  const Planned planned = PlanFor(b);
  EXPECT_THAT(planned, IsOneKernelAtTheFloor());
  EXPECT_EQ(planned.first().group.rows, 8 * 256 * 12);
}

TEST(Fusion, ANormAndTheScalesOfItsBlocksShareAKernel) {
  for (const Target& target : std::vector<Target>{H100(), CpuTarget(Cpu::kAvx2)}) {
    Builder b;
    const Value blocks =
        Reshape(RmsNorm(b.Input("x", kF16, {8192, 4096}), {-1}, 1e-5), {8192, 32, 128});
    const Value scales = ReduceMax(Abs(blocks), {-1}, kKeepDims);
    b.Output("y", blocks / scales);
    b.Output("scales", scales);
    EXPECT_THAT(PlanFor(b, target), IsOneKernelAtTheFloor()) << target.name();
  }
}

TEST(Fusion, AReductionOfAReductionSharesItsKernel) {
  Builder b;
  b.Output("y", ReduceSum(ReduceMax(b.Input("x", kF32, {8192, 64, 32}), {2}), {1}));
  EXPECT_THAT(PlanFor(b), IsOneKernelAtTheFloor());
}

TEST(Fusion, AnAttentionWaitsForValuesThatComeFromItsOwnStatistics) {
  Builder b;
  const Value scores = b.Input("scores", kF32, {8, 512, 512});
  const Value values = b.Input("v", kF32, {8, 512, 64}) * ReduceMax(scores, {-1}, kKeepDims);
  b.Output("y", MatMul(Softmax(scores, -1), values));
  EXPECT_GE(PlanFor(b).plan.launches.size(), 2);
}

TEST(Fusion, RowAndColumnSumsShareAKernel) {
  Builder b;
  const Value x = b.Input("x", kF32, {16384, 1024});
  b.Output("centred", x - ReduceMean(x, {1}, kKeepDims));
  b.Output("columns", Cast(ReduceSum(x, {0}), kF16));
  const Planned planned = PlanFor(b);
  EXPECT_THAT(planned, IsOneKernelAtTheFloor());
  EXPECT_TRUE(planned.first().group.folds_rows());
}

TEST(Fusion, EqualShapesAreNoProofOfEqualRows) {
  Builder b;
  const Value x = b.Input("x", kF32, {2048, 2048});
  const Value most = ReduceMax(x, {1}, kKeepDims);
  b.Output("y", most - Transpose(most, {1, 0}));
  EXPECT_THAT(PlanFor(b), AllOf(HasLaunches(2), IsCutBy("rows")));
}

TEST(Fusion, ACostlyProducerIsNotRecomputedAcrossABroadcast) {
  Builder b;
  Value scale = b.Input("scale", kF32, {4096});
  for (int i = 0; i < 8; ++i) scale = Log(Exp(scale) + 1);
  b.Output("y", b.Input("x", kF32, {16384, 4096}) * scale);
  EXPECT_THAT(PlanFor(b), AllOf(HasLaunches(2), IsCutBy("cost")));
}

TEST(Fusion, ACheapProducerIsRecomputedInReadersThatCannotMerge) {
  Builder b;
  const Value wide = Cast(b.Input("x", kF16, {4096, 1024}), kF32);
  b.Output("first", Exp(Slice(wide, 0, 0, 1000)));
  b.Output("rest", ReduceSum(Slice(wide, 0, 1000, 3096), {1}));
  EXPECT_THAT(PlanFor(b), IsOneKernelAtTheFloor());
}

TEST(Fusion, AResidualStreamIsNotRecomputedFromEveryEarlierLayer) {
  Builder b;
  Value x = b.Input("x", kF16, {64, 4096});
  for (int i = 0; i < 12; ++i)
    x = x + MatMul(LayerNorm(x, {-1}, 1e-5), b.Input(absl::StrCat("w", i), kF16, {4096, 4096}));
  b.Output("y", x);
  const Planned planned = PlanFor(b);
  EXPECT_THAT(planned, HasLaunches(24));
  for (const PlannedLaunch& launch : planned.plan.launches)
    EXPECT_LE(launch[0].group.inputs.size(), 4) << planned;
}

TEST(Fusion, IndependentTensorsOfDifferentSizesShareALaunch) {
  Builder b;
  for (int i = 1; i <= 20; ++i) {
    const Value x = b.Input(absl::StrCat("x", i), kF32, {i * 1000, 33});
    b.Output(absl::StrCat("y", i), i % 2 == 0 ? Exp(x) : Softmax(x, -1));
  }
  EXPECT_THAT(PlanFor(b), IsOneKernelAtTheFloor());
}

TEST(Fusion, NoMergeMakesACycle) {
  Builder b;
  const Value x = Exp(b.Input("x", kF32, {512, 512}));
  const Value through = Softmax(MatMul(x, b.Input("w", kF32, {512, 512})), 0);
  b.Output("y", Softmax(x + through, 1));
  const Planned planned = PlanFor(b);
  EXPECT_THAT(planned, IsCutBy("cycle"));
  std::set<NodeId> ready;
  for (const PlannedLaunch& launch : planned.plan.launches) {
    for (const ScheduledGroup& part : launch) {
      for (const Operand& input : part.group.inputs) {
        EXPECT_TRUE(!IsComputed(planned.graph[input.node]) || ready.contains(input.node));
      }
    }
    for (const ScheduledGroup& part : launch) {
      for (const Operand& output : part.group.outputs) ready.insert(output.node);
    }
  }
}

TEST(Fusion, AWideSumIsCutAtTheParameterLimit) {
  Builder b;
  Value sum = b.Input("x", kF32, {8});
  for (int i = 0; i < 1200; ++i) sum = sum + b.Input(absl::StrCat("x", i), kF32, {8});
  b.Output("y", sum);
  const Planned planned = PlanFor(b);
  EXPECT_THAT(planned, IsCutBy("limit"));
  for (const PlannedLaunch& launch : planned.plan.launches)
    EXPECT_LE(launch[0].group.inputs.size(), kMaxOperands);
}

TEST(Fusion, EveryTensorBetweenLaunchesHasAReason) {
  Builder b;
  Value x = b.Input("x", kF16, {256, 256});
  for (int i = 0; i < 4; ++i)
    x = x +
        Gelu(MatMul(LayerNorm(x, {i % 2}, 1e-5), b.Input(absl::StrCat("w", i), kF16, {256, 256})));
  b.Output("y", x);
  const Planned planned = PlanFor(b);
  size_t edges = 0;
  for (const PlannedLaunch& launch : planned.plan.launches) {
    for (const ScheduledGroup& part : launch) {
      const auto& members = part.group.members;
      const auto computed = [&](const Operand& input) {
        return IsComputed(planned.graph[input.node]);
      };
      const auto into_it = [&](const Cut& cut) {
        return cut.relation == Relation::kVertical && !cut.refusal.reason.empty() &&
               std::binary_search(members.begin(), members.end(), cut.second);
      };
      if (std::none_of(part.group.inputs.begin(), part.group.inputs.end(), computed)) continue;
      ++edges;
      EXPECT_TRUE(std::any_of(planned.plan.cuts.begin(), planned.plan.cuts.end(), into_it));
    }
  }
  EXPECT_GE(edges, 4);
}

TEST(Fusion, SpellingsOfANormGiveOnePlan) {
  for (int64_t length : {1024, 100'000}) {
    Builder composite;
    composite.Output("y", LayerNorm(composite.Input("x", kF32, {512, length}), {-1}, 1e-5));
    Builder spelled;
    const Value x = spelled.Input("x", kF32, {512, length});
    const auto mean = [&](Value v) {
      return Reshape(ReduceSum(v, {1}), {512, 1}) / static_cast<double>(length);
    };
    const Value variance = mean(Map(ScalarOp::kPow, {x - mean(x), ScalarLike(x, 2)}));
    spelled.Output("y", (x - mean(x)) / Sqrt(variance + 1e-5));
    const Planned expected = PlanFor(composite);
    const Planned actual = PlanFor(spelled);
    EXPECT_THAT(actual, IsOneKernelAtTheFloor());
    EXPECT_EQ(actual.first().group.passes, length > 16384 ? 2 : 3);
    EXPECT_EQ(actual.first().group.passes, expected.first().group.passes);
    EXPECT_EQ(ToString(actual.first().schedule()), ToString(expected.first().schedule()));
  }
}

TEST(Fusion, ARowTooLongForTheChipIsReadAgain) {
  Builder b;
  b.Output("y", Softmax(b.Input("x", kF32, {int64_t{1} << 27}), 0));
  const Planned planned = PlanFor(b);
  EXPECT_THAT(planned, Not(MovesOnlyTheFloor()));
  EXPECT_LE(planned.bytes(), planned.floor() * 3 / 2 + 64);
}

TEST(Fusion, ATargetWithoutClustersKeepsLongRowsOnChipAnotherWay) {
  Builder b;
  b.Output("y", Softmax(b.Input("x", kF16, {512, 131072}), -1));
  EXPECT_EQ(ExchangeOf(PlanFor(b).first().schedule()), Exchange::kCluster);
  const Planned older = PlanFor(b, TargetNamed("sm_80").value());
  EXPECT_THAT(older, HasLaunches(1));
  EXPECT_NE(ExchangeOf(older.first().schedule()), Exchange::kCluster);
}

TEST(Conditions, EveryPairOfKindsGetsPlacementsOrAReason) {
  for (Relation relation : {Relation::kVertical, Relation::kHorizontal}) {
    for (int first = 0; first < kPatternKinds; ++first) {
      for (int second = 0; second < kPatternKinds; ++second) {
        const Pattern a{static_cast<PatternKind>(first), 600, 20};
        const Pattern b{static_cast<PatternKind>(second), 77, 7};
        const Proposal proposal = Propose(relation, a, b, {*BackendFor(H100()), {}});
        EXPECT_NE(proposal.placements == 0, *proposal.reason == '\0') << proposal.condition;
        if (relation == Relation::kVertical) continue;
        EXPECT_EQ(proposal.placements,
                  Propose(relation, b, a, {*BackendFor(H100()), {}}).placements)
            << proposal.condition;
      }
    }
  }
}

}  // namespace
}  // namespace cinn_like
