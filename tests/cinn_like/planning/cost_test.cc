// Estimates beside what the hardware's rates allow.
#include "hlir/window_ops.h"
#include "passes/cuda/times.h"
#include "tests/cinn_like/planning/plan_matchers.h"

namespace cinn_like {
namespace {

double Microseconds(const Builder& builder) {
  double total = 0;
  for (const PlannedLaunch& launch : PlanFor(builder).plan.launches)
    total += EstimatedMicroseconds(launch);
  return total;
}

double MicrosecondsToIssue(double instructions) {
  return instructions / H100().sm_instruction_rate / H100().sm_count;
}

TEST(Cost, ATinyKernelTakesALaunchAndATripToMemory) {
  Builder b;
  b.Output("y", Cast(b.Input("x", kF32, {64}), kF16));
  EXPECT_NEAR(Microseconds(b), cuda::kLeastKernelMicroseconds, 0.1);
}

TEST(Cost, AnEpilogueThatRunsBesideTheNextTileIsNotChargedInFull) {
  Builder b;
  b.Output("y",
           GeluTanh(MatMul(b.Input("x", kF16, {8192, 1024}), b.Input("w", kF16, {1024, 4096}))));
  const Planned planned = PlanFor(b);
  ASSERT_EQ(cinn_like::TilingOf(planned.first().schedule()).consumers, 2) << planned;
  EXPECT_DOUBLE_EQ(Microseconds(b), planned.first().microseconds());
}

TEST(Cost, WeightsThatShareAByteDoNotEachPayForABurst) {
  constexpr int64_t kRows = 8192, kTerms = 4096;
  Builder b;
  const Value packed = b.Input("w", kU8, {kRows, kTerms / 2, 1});
  const Value weights = Reshape(BroadcastTo(packed, {kRows, kTerms / 2, 2}), {kRows, kTerms});
  b.Output("y", ReduceSum(Cast(weights, kF32) * b.Input("x", kF32, {kTerms}), {1}));
  EXPECT_LT(Microseconds(b), MicrosecondsToIssue(20.0 * kRows * kTerms));
}

TEST(Cost, AWindowPaysForEachLoadAndItsAddress) {
  const auto microseconds = [](Expr side) {
    Builder b;
    const Value x = Transpose(b.Input("x", kF16, {16, side, side, 128}), {0, 3, 1, 2});
    const Value y = Convolution(x, b.Input("w", kF16, {128, 1, 7, 7}), std::nullopt,
                                {{.size = 7}, {.size = 7}}, /*groups=*/128);
    b.Output("y", Transpose(y, {0, 2, 3, 1}));
    return Microseconds(b);
  };
  constexpr double kProducts = 16.0 * 56 * 56 * 128 * 49;
  // Two loads, their conversions and a multiply-add, and a share of two addresses.
  EXPECT_GT(microseconds(Expr::Symbol("side", {7, 512}, 1, 62)),
            MicrosecondsToIssue(6 * kProducts));
  // At a fixed size a block stages a patch. The multiply-adds remain, and a share of each cell's
  // copy, load and conversion.
  EXPECT_GT(microseconds(62), MicrosecondsToIssue(1.5 * kProducts));
}

}  // namespace
}  // namespace cinn_like
