// Dots of bytes, of float8, of weights with 4 bits and of bfloat16 pairs.
#include <algorithm>

#include "passes/graph/passes.h"
#include "tests/cinn_like/dot_harness.h"

namespace cinn_like {
namespace {

using ::testing::AllOf;

MATCHER_P(HasPacking, packing, "") {
  return std::ranges::any_of(arg.optimized.nodes(), [&](const Node& node) {
    return node.Is<op::Dot>() && node.As<op::Dot>()->packing == packing;
  });
}

std::vector<Target> CpusOfThisMachine() {
  std::vector<Target> targets;
  for (const InstructionSet& set : InstructionSets()) {
    if (HostHas(set.cpu.isa)) targets.emplace_back(set.cpu);
  }
  return targets;
}

// Its first two rows hold only the lowest and the highest value.
Tensor BytesToTheEnds(DType type, int64_t rows, int64_t columns) {
  const Scalar low = Scalar::Lowest(type), high = Scalar::Highest(type);
  Tensor bytes = RandomIntegers(type, {rows, columns}, low.ToInt(), high.ToInt(), rows);
  for (int64_t i = 0; i < 2 * columns; ++i) bytes.Set(i, i < columns ? low : high);
  return bytes;
}

// Of inputs "a" and "w", each with k last.
void AddWideProduct(Builder& b, DType left, DType right, int64_t m, int64_t n, int64_t k) {
  const DType sum = IsFloat(left) ? kF32 : kI32;
  const Value a = Cast(b.Input("a", left, {m, k}), sum);
  b.Output("y", MatMul(a, Transpose(Cast(b.Input("w", right, {n, k}), sum), {1, 0})));
}

TEST(CpuBytes, AreExactAtTheEndsOfTheirRangesOnEveryInstructionSet) {
  for (const Target& target : CpusOfThisMachine()) {
    Builder b;
    NamedTensors inputs;
    for (DType left : {kU8, kI8}) {
      inputs.push_back({std::string(Name(left)), BytesToTheEnds(left, 13, 203)});
      const Value a = Cast(b.Input(inputs.back().name, left, {13, 203}), kI32);
      for (DType right : {kU8, kI8}) {
        const Value w = Cast(b.Constant(BytesToTheEnds(right, 70, 203)), kI32);
        b.Output(absl::StrCat(Name(left), Name(right)), MatMul(a, Transpose(w, {1, 0})));
      }
    }
    EXPECT_THAT(Execute(b, {.target = target, .inputs = inputs}),
                AllOf(MatchesReferenceExactly(), HasPacking(op::Dot::kBytes)))
        << target.name();
  }
}

TEST(CpuBytes, BlocksOfFourAndEightBitsAreSummedAsIntegers) {
  for (int bits : {4, 8}) {
    for (int64_t rows : {1, 9}) {
      Builder b;
      const Tensor weights = RandomIntegers(kF32, {128, 72}, -7, 7);
      b.Output("y", MatMul(b.Input("x", kF32, {rows, 128}), b.Constant(weights)));
      OpenProgram program(QuantizeWeights(b.Build().value(), bits), {.target = HostCpu()});
      const Outcome outcome = program.RunAt({});
      EXPECT_THAT(outcome, MatchesReference()) << bits << " bits, " << rows << " rows";
      EXPECT_TRUE(std::ranges::any_of(outcome.optimized.nodes(), [](const Node& node) {
        return node.Is(ScalarOp::kDotBytes);
      }));
    }
  }
}

TEST(CpuPairs, AreMultipliedWhereThereIsAnInstruction) {
  if (!HostCpu().has_bf16) GTEST_SKIP() << "the processor lacks AVX-512 BF16";
  Builder b;
  const Value x = b.Input("x", kBF16, {37, 70});
  b.Output("given", MatMul(x, Transpose(b.Input("w", kBF16, {45, 70}), {1, 0})));
  b.Output("constant", MatMul(x, b.Constant(RandomIntegers(kBF16, {70, 67}, -3, 3))));
  EXPECT_THAT(Execute(b, {.target = HostCpu(), .inputs = SmallIntegers(b)}),
              AllOf(MatchesReferenceExactly(), HasPacking(op::Dot::kPairs)));
}

TEST(Quantised, BytesAreExactAtTheEndsOfTheirRangesOnTensorCores) {
  for (const Tiling& tiling :
       {Tiling{Tiling::kWarp, 64, 64, 16, 2, 2}, Tiling{Tiling::kWarpgroup, 128, 64, 32, 8, 1}}) {
    for (DType left : {kU8, kI8}) {
      Builder b;
      AddWideProduct(b, left, kI8, 70, 45, 400);
      const NamedTensors inputs = {{"a", BytesToTheEnds(left, 70, 400)},
                                   {"w", BytesToTheEnds(kI8, 45, 400)}};
      EXPECT_THAT(
          Execute(b, Tiled(tiling, inputs)),
          AllOf(MatchesReferenceExactly(), RunsOn(tiling.instruction), HasNoBankConflicts()));
    }
  }
}

TEST(Quantised, Float8RunsOnTensorCoresInEveryMixture) {
  if (!TestsTheCpu() && CardOf(TestGpu()).arch < 89) GTEST_SKIP() << "the card has no float8";
  for (const Tiling& tiling :
       {Tiling{Tiling::kWarp, 64, 64, 16, 2, 2}, Tiling{Tiling::kWarpgroup, 128, 64, 32, 8, 1}}) {
    for (const auto& [left, right] :
         {std::pair(kE4M3, kE4M3), {kE4M3, kE5M2}, {kE5M2, kE4M3}, {kE5M2, kE5M2}}) {
      Builder b;
      AddWideProduct(b, left, right, 70, 45, 400);
      EXPECT_THAT(Execute(b, Tiled(tiling, SmallIntegers(b))),
                  AllOf(MatchesReferenceExactly(), RunsOn(tiling.instruction)));
    }
  }
}

TEST(Quantised, EveryCardHasTensorCoresForBytesFloat8AndFloat16) {
  if (TestsTheCpu()) GTEST_SKIP() << "it is about GPUs";
  for (const char* name : {"sm_75", "sm_80", "sm_89"}) {
    for (DType type : {kI8, kE4M3, kF16}) {
      Builder b;
      AddWideProduct(b, type, type, 70, 45, 400);
      const TestOptions options{
          .target = TargetNamed(name).value(), .inputs = SmallIntegers(b), .simulate = true};
      EXPECT_THAT(Execute(b, options), AllOf(MatchesReferenceExactly(), RunsOn(Tiling::kWarp)))
          << name << " " << Name(type);
    }
  }
}

TEST(Quantised, WeightsOfFourBitsStayPacked) {
  Builder b;
  const Value steps = Cast(b.Constant(RandomIntegers(kI4, {96, 256}, -8, 7)), kF32);
  const Value weights = steps * Repeated(b.Constant(RandomIntegers(kF32, {96, 4}, 1, 3)), 1, 64);
  b.Output("y", MatMul(b.Input("x", kF32, {5, 256}), Transpose(weights, {1, 0})));
  const Outcome outcome = Execute(b, {.inputs = SmallIntegers(b)});
  EXPECT_THAT(outcome, MatchesReferenceExactly());
  int64_t bytes = 0;
  for (const Node& node : outcome.optimized.nodes())
    bytes += node.Is<op::Constant>() ? node.type.bytes().value() : 0;
  EXPECT_LT(bytes, 96 * 256);
}

TEST(Quantised, NibblesOfAnInputAreUnpackedInTheProduct) {
  for (const auto& [rows, low_first] : {std::pair(1, true), {5, false}}) {
    Builder b;
    const Value bytes = b.Input("w", kU8, {40, 128, 1});
    std::vector halves = {Map(ScalarOp::kAnd, {bytes, ScalarLike(bytes, 15)}),
                          Map(ScalarOp::kShiftRight, {bytes, ScalarLike(bytes, 4)})};
    if (!low_first) std::swap(halves[0], halves[1]);
    const Value steps = Cast(Reshape(Concat(halves, 2), {40, 4, 64}), kF16);
    const Value weights =
        (steps - b.Input("zero", kF16, {40, 4, 1})) * b.Input("scale", kF16, {40, 4, 1});
    b.Output("y", MatMul(b.Input("x", kF16, {rows, 256}),
                         Transpose(Reshape(weights, {40, 256}), {1, 0})));
    EXPECT_THAT(Execute(b), AllOf(MatchesReference(), RunsOn(Tiling::kWarp)));
  }
}

// The spellings of MatMulNBits, with and without zero points, and of DequantizeLinear.
Value FourBitWeights(Builder& b, DType dtype, int spelling, int64_t n, int64_t k) {
  const auto blocks = [&](DType type, int least, int most) {
    return Cast(
        Repeated(b.Constant(RandomIntegers(type, {n, k / 16}, least, most, spelling)), 1, 16),
        kF32);
  };
  const bool is_signed = spelling == 0;
  Value steps = Cast(b.Constant(is_signed ? RandomIntegers(kI4, {n, k}, -8, 7)
                                          : RandomIntegers(kU4, {n, k}, 0, 15)),
                     kF32);
  if (!is_signed) steps = steps - (spelling == 1 ? ScalarLike(steps, 8) : blocks(kU8, 0, 15));
  return Transpose(Cast(steps * blocks(dtype, -3, 3), dtype), {1, 0});
}

TEST(Quantised, FourBitWeightsAreDequantisedInPairsOnEitherWayToTheFragments) {
  if (TestsTheCpu()) GTEST_SKIP() << "it is about tensor cores";
  const std::array tilings = {Tiling{Tiling::kWarp, 16, 64, 128, 1, 2, /*stages=*/2, /*splits=*/2},
                              Tiling{Tiling::kWarp, 32, 32, 64, 1, 2, /*stages=*/3},
                              Tiling{Tiling::kWarp, 32, 32, 64, 2, 2}};
  int turn = 0;
  for (DType dtype : {kF16, kBF16}) {
    for (int spelling = 0; spelling < 3; ++spelling) {
      for (const Tiling& tiling : tilings) {
        Builder b;
        // Neither the columns nor the sum fill their last tile.
        const Value x = b.Input("x", dtype, {std::array{1, 3, 21, 37}[turn++ % 4], 352});
        b.Output("y", MatMul(x, FourBitWeights(b, dtype, spelling, 72, 352)));
        const Outcome outcome = Execute(b, Tiled(tiling, SmallIntegers(b)));
        EXPECT_THAT(outcome, AllOf(MatchesReferenceExactly(), HasNoBankConflicts())) << turn;
        EXPECT_EQ(TilingOf(outcome.plan.launches[0][0].schedule()).unpacks, tiling.warps_m == 1)
            << turn;
      }
    }
  }
}

// Returns 4 rows times weights that `dequantise` makes of [64, 352] steps.
Outcome WithFourBitWeights(absl::FunctionRef<Value(Value)> dequantise) {
  Builder b;
  const Value steps = Cast(b.Constant(RandomIntegers(kU4, {64, 352}, 0, 15)), kF16);
  b.Output("y", MatMul(b.Input("x", kF16, {4, 352}), Transpose(dequantise(steps), {1, 0})));
  return Execute(b, Tiled({Tiling::kWarp, 16, 64, 128, 1, 2}, SmallIntegers(b)));
}

TEST(Quantised, FourBitWeightsNeedNoScaleToBeUnpackedInPairs) {
  if (TestsTheCpu()) GTEST_SKIP() << "it is about tensor cores";
  const Outcome outcome = WithFourBitWeights([](Value steps) { return steps - 8; });
  EXPECT_THAT(outcome, MatchesReferenceExactly());
  EXPECT_TRUE(TilingOf(outcome.plan.launches[0][0].schedule()).unpacks);
}

TEST(Quantised, FourBitWeightsAreRoundedOnlyOnce) {
  if (TestsTheCpu()) GTEST_SKIP() << "it is about tensor cores";
  const auto blocks = [](Value steps, const char* name) {
    return Repeated(steps.builder().Input(name, kF16, {64, 22}), 1, 16);
  };
  // In float16 this scale would keep one bit, and this difference would lose its fraction.
  EXPECT_THAT(WithFourBitWeights([&](Value steps) {
                return (steps - 8) * (blocks(steps, "a") * 0x1p-13 * 0x1.4p-12);
              }),
              MatchesReferenceExactly());
  EXPECT_THAT(WithFourBitWeights([&](Value steps) {
                return (steps - blocks(steps, "a") * 0x1.4p-9) * blocks(steps, "b");
              }),
              MatchesReferenceExactly());
}

TEST(Quantised, ATargetNamesThePackingThatItLacks) {
  Builder b;
  const Value x = b.Input("x", kF32, {32, 32});
  b.Output("y", b.Add(op::Dot{.packing = op::Dot::kPairs}, {x, x}));
  EXPECT_THAT(
      std::string(OptimizeAndPlan(b.Build().value(), {.target = H100()}).status().message()),
      ::testing::HasSubstr("sm_90 has no dot with the packing pairs"));
}

}  // namespace
}  // namespace cinn_like
