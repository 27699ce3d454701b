#include "hlir/expr_sizes.h"

#include <gtest/gtest.h>

namespace cinn_like {
namespace {

Expr Open(const char* name, int64_t divisor = 1) {
  return Expr::Symbol(name, {0, int64_t{1} << 40}, divisor, 64);
}

TEST(OpenDivision, TheLanesOfAVectorShareOneQuotient) {
  const Expr n = Open("n"), v = Expr::Index("v", Open("m"));
  for (int lane = 0; lane < 8; ++lane) {
    EXPECT_EQ((8 * v + lane) / (8 * n), v / n);
    EXPECT_EQ((8 * v + lane) % (8 * n), 8 * (v % n) + lane);
  }
}

TEST(OpenDivision, SumsDivideTheirProducts) {
  const Expr sum = Open("past") + Open("next");
  EXPECT_EQ(12 * sum * sum / sum, 12 * sum);
  EXPECT_EQ((sum * sum - 1) / sum, sum - 1);
}

TEST(OpenDivision, ADivisorOfASymbolCancels) {
  const Expr elements = Open("channels", 32) * Open("width");
  EXPECT_EQ(elements / 32 * 32, elements);
  EXPECT_NE(elements / 64 * 64, elements);
}

TEST(Sizes, AnIndexOfWhatMayBeEmptyIsNoConstant) {
  EXPECT_FALSE(Expr::Index("i", Min(Open("n"), 1)).is_constant());
  EXPECT_TRUE(Expr::Index("i", 1).is_constant());
}

TEST(Sizes, ScalesAreCollectedByIndex) {
  const Expr n = Open("n"), i = Expr::Index("i", n);
  EXPECT_FALSE(IsSize(i * n));
  EXPECT_TRUE(HasOpenSize(i));
  EXPECT_FALSE(HasOpenSize(Expr::Index("j", 7) / 2));
  const auto scales = CollectScales((n + 3) * i + 2 * n + 1);
  ASSERT_EQ(scales.size(), 2);
  for (const auto& [size, rest] : scales) EXPECT_EQ(size, rest == i ? n + 3 : 2 * n + 1);
}

TEST(Sizes, ARewrittenProductChangesTheExtentsOfIndicesToo) {
  const Expr h = Open("h"), w = Open("w"), c = Open("c"), q = Open("q");
  ExprRewriter rewrite = ExprRewriter::Replacing((h * w).atom(), 8 * q);
  EXPECT_EQ(rewrite(c * h * w + h), 8 * c * q + h);
  EXPECT_EQ(rewrite(Expr::Index("i", h * w)), Expr::Index("i", 8 * q));
}

TEST(Sizes, TheHostSeesNoNarrowedSymbolAndDividesByNoZero) {
  const Expr n = Open("n"), m = Open("m");
  const Expr narrowed = Narrowed(n / 8, {1, 4}, 2);
  EXPECT_TRUE(ProvablyLess(narrowed, 5));
  EXPECT_EQ(narrowed.hint(), 2);
  EXPECT_EQ(ForHost(m / narrowed), m / Max(n / 8, 1));
  EXPECT_EQ((Substitution{{n, 0}, {m, 9}}(ForHost(m / narrowed + m % n))), 9);
}

}  // namespace
}  // namespace cinn_like
