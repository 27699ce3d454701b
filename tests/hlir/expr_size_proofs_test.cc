#include <gtest/gtest.h>

#include <random>

#include "hlir/expr.h"

namespace cinn_like {
namespace {

TEST(SizeProofs, PaddingToAMultipleAddsLessThanThatMultiple) {
  const Expr n = Expr::Symbol("n", {0, int64_t{1} << 40});
  for (Expr length : {n, n / 4, (n + 1) / 2}) {
    const Expr padding = CeilDiv(length, 7) * 7 - length;
    EXPECT_TRUE(ProvablyAtMost(0, padding));
    EXPECT_TRUE(ProvablyLess(padding, 7));
    EXPECT_FALSE(ProvablyLess(padding, 6));
    EXPECT_EQ(Min(length, length + padding), length);
  }
}

TEST(SizeProofs, AClampedSliceIsNoLongerThanItsBounds) {
  const Expr past = Expr::Symbol("past", {0, 1 << 20});
  const Expr length = Expr::Symbol("length", {0, 1 << 20});
  const Expr cut = Min(past + length, 1024) - Min(past, 1024);
  EXPECT_TRUE(ProvablyAtMost(0, cut));
  EXPECT_TRUE(ProvablyAtMost(cut, length));
  EXPECT_FALSE(ProvablyAtMost(length, cut));
}

TEST(SizeProofs, WhatIsProvedHoldsAtEverySize) {
  std::mt19937 random(1);
  const auto below = [&](int count) { return static_cast<int64_t>(random() % count); };
  const Expr n = Expr::Symbol("n", {0, 30});
  const Expr m = Expr::Symbol("m", {-4, 12}, 4);
  const auto make = [&](const auto& self, int depth) -> Expr {
    if (depth == 0) return (below(4) == 0 ? m : n) * (below(4) - 1) + below(7) - 3;
    const Expr a = self(self, depth - 1);
    const Expr b = self(self, static_cast<int>(below(depth)));
    const Expr choices[] = {a + b, a - b, Min(a, b), Max(a, b),
                            a / (below(6) + 2) * (below(6) + 1)};
    return choices[below(5)];
  };
  int beyond_ranges = 0;
  for (int trial = 0; trial < 600; ++trial) {
    const Expr minuend = make(make, 2);
    const Expr size = minuend - make(make, 2);
    int64_t most = Range().min;
    for (int64_t i = 0; i <= 30; ++i) {
      for (int64_t j = -4; j <= 12; j += 4)
        most = std::max(most, Substitution{{n, i}, {m, j}}(size).value());
    }
    ASSERT_FALSE(ProvablyLess(size, most)) << size.ToString();
    if (size.range().max > most && ProvablyAtMost(size, most)) ++beyond_ranges;
  }
  EXPECT_GT(beyond_ranges, 100);
}

TEST(SizeProofs, AWholeBlockLiesWithinItsLine) {
  const Expr width = Expr::Symbol("width", {0, 1 << 20});
  const Expr first = Expr::Index("block", width / 4) * 4;
  EXPECT_TRUE(ProvablyLess(first + 3, width));
  EXPECT_FALSE(ProvablyLess(first + 4, width));
}

TEST(SizeProofs, TheHalvesOfAnEvenSizeAddUpToIt) {
  const Expr even = Expr::Symbol("even", {0, 1 << 20}, 2), any = Expr::Symbol("any", {0, 1 << 20});
  EXPECT_EQ(even / 2 + even / 2, even);
  EXPECT_NE(any / 2 + any / 2, any);
}

}  // namespace
}  // namespace cinn_like
