// Long chains of views whose indices do not cancel. No one index may take in all of them.
#include <functional>

#include "hlir/expr_bounds.h"
#include "tests/cinn_like/kernel_harness.h"

namespace cinn_like {
namespace {

// Reads the elements as [rows, columns], and gives them back by columns.
Value Shuffled(Value x, Expr rows, Expr columns) {
  return Reshape(Transpose(Reshape(x, {rows, columns}), {1, 0}), x.shape());
}

Value Repeatedly(int count, Value x, const std::function<Value(Value)>& step) {
  for (; count > 0; --count) x = step(x);
  return x;
}

// The work of planning and lowering follows from this, so it is what keeps them linear.
void ExpectSimpleIndices(const Plan& plan) {
  for (const PlannedLaunch& launch : plan.launches) {
    for (const ScheduledGroup& part : launch) {
      for (const Term& term : (part.unguarded ? *part.unguarded : part.group).terms)
        EXPECT_FALSE(IsTooIntricate(term.position, kKernelIndexBudget));
    }
  }
}

TEST(ViewChains, ShufflesBetweenOpsReadTheRightElements) {
  Builder b;
  b.Output("y",
           Repeatedly(30, b.Input("x", kF32, {24}), [](Value x) { return Shuffled(x, 3, 8) * 2; }));
  const Outcome outcome = Execute(b);
  EXPECT_THAT(outcome, MatchesReferenceExactly());
  ExpectSimpleIndices(outcome.plan);
  EXPECT_LE(outcome.plan.launches.size(), 8);
}

TEST(ViewChains, ViewsAloneAreCopiedOnTheWayToADotAndFromIt) {
  const auto shuffle = [](Value x) { return Shuffled(x, 21, 10); };
  Builder b;
  const Value x = Repeatedly(24, b.Input("x", kF32, {6, 35}), shuffle);
  b.Output("y", Repeatedly(24, MatMul(x, b.Input("w", kF32, {35, 35})), shuffle));
  const Outcome outcome = Execute(b);
  EXPECT_THAT(outcome, MatchesReference());
  ExpectSimpleIndices(outcome.plan);
}

TEST(ViewChains, ThoseThatCancelStayOneKernel) {
  Builder b;
  b.Output("y", Repeatedly(20, b.Input("x", kF32, {24}),
                           [](Value x) { return -Shuffled(Abs(Shuffled(x, 3, 8)), 8, 3); }));
  const Outcome outcome = Execute(b);
  EXPECT_THAT(outcome, MatchesReferenceExactly());
  EXPECT_EQ(outcome.plan.launches.size(), 1);
}

TEST(ViewChains, OpenOnesAreCutToo) {
  const Expr n = Expr::Symbol("n", {0, kMaxElements});
  const Expr m = Expr::Symbol("m", {0, kMaxElements});
  Builder b;
  b.Output("y",
           Repeatedly(20, b.Input("x", kI32, {n, m}), [&](Value x) { return Shuffled(x, n, m); }));
  OpenProgram program(b.Build().value());
  ExpectSimpleIndices(program.compiled().plan);
  for (const SizesByName& sizes : {SizesByName{{"n", 7}, {"m", 12}}, {{"n", 0}, {"m", 3}}})
    EXPECT_THAT(program.RunAt(sizes), MatchesReference());
}

TEST(ViewChains, OverTheLargestTensorsCompile) {
  constexpr int64_t kRows = 1000003;
  constexpr int64_t kColumns = 59049;
  Builder b;
  b.Output("y", Repeatedly(12, b.Input("x", kU8, {kRows * kColumns}), [](Value x) {
             return -Shuffled(Shuffled(x, kRows, kColumns), 9, kRows * kColumns / 9);
           }));
  EXPECT_EQ(CompileOnly(b).status, absl::OkStatus());
}

}  // namespace
}  // namespace cinn_like
