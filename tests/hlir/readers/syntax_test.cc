#include <gmock/gmock.h>

#include <random>

#include "hlir/readers/graph/constant_syntax.h"
#include "hlir/readers/graph/extent_syntax.h"

namespace cinn_like {
namespace {

using ::testing::HasSubstr;

const Expr kM = Expr::Symbol("m", {0, 1000});
const Expr kN = Expr::Symbol("n", {1, 1000});
const DimensionScope kScope = {{"m", kM}, {"n", kN}, {"rows", 7}};

std::string ErrorIn(const std::string& type) { return ParseType(type, kScope).status().ToString(); }

TEST(ExtentSyntax, HasTheUsualPrecedenceAndFloors) {
  EXPECT_EQ(*ParseExtent("1 + 2*(m - n)", kScope), 1 + 2 * kM - 2 * kN);
  EXPECT_EQ(*ParseShape(" [-rows/2, rows//2, -rows%4, 12/2/3, max(rows, 9), ] ", kScope),
            (Shape{-4, 3, 1, 2, 9}));
  EXPECT_EQ(*ParseType("bool", kScope), Type{kBool});
}

TEST(ExtentSyntax, MistakesAreNamed) {
  EXPECT_THAT(ErrorIn("int8[row]"), HasSubstr("no dim is named 'row'; did you mean 'rows'?"));
  EXPECT_THAT(ErrorIn("int8[2 3]"), HasSubstr("expected ',' or ']' at '3]'"));
  EXPECT_THAT(ErrorIn("int8[2,"), HasSubstr("expected a number or a dimension at the end"));
  EXPECT_THAT(ErrorIn("int8[2]]"), HasSubstr("expected nothing more"));
  EXPECT_THAT(ErrorIn("int8[2x3]"), HasSubstr("'2x3' is not a 64-bit integer"));
  EXPECT_THAT(ErrorIn("int8[`m]"), HasSubstr("backquote"));
  EXPECT_THAT(ErrorIn("int8[m/0]"), HasSubstr("divides by a number below 1"));
  EXPECT_THAT(ErrorIn("int8[4294967296*4294967296]"), HasSubstr("overflows"));
  EXPECT_THAT(ErrorIn("int8[" + std::string(1'000'000, '(')), HasSubstr("too long"));
}

Expr RandomExpr(std::mt19937& random, int depth) {
  const auto small = [&] { return static_cast<int64_t>(random() % 7) + 1; };
  if (depth == 0) return random() % 3 == 0 ? Expr(small() - 4) : random() % 2 == 0 ? kM : kN;
  const Expr a = RandomExpr(random, depth - 1);
  const Expr b = RandomExpr(random, depth - 1);
  const Expr divisor = random() % 4 == 0 ? kN : Expr(small());
  const Shape choices = {a + b, a - b, a * b, a / divisor, a % divisor, Min(a, b), Max(a, b)};
  return choices[random() % choices.size()];
}

TEST(ExtentSyntax, RandomExpressionsRoundTrip) {
  std::mt19937 random(1);
  for (int i = 0; i < 3000; ++i) {
    const Expr extent = RandomExpr(random, 1 + i % 3);
    const Expr read = ParseExtent(FormatExtent(extent), kScope).value();
    ASSERT_TRUE(read == extent) << FormatExtent(extent) << " became " << FormatExtent(read);
  }
}

TEST(ConstantSyntax, EverySixteenBitFloatRoundTrips) {
  for (DType dtype : {kF16, kBF16}) {
    Tensor all(dtype, {1 << 16});
    for (int bits = 0; bits < all.size(); ++bits) all.Set(bits, Scalar::FromBits(dtype, bits));
    EXPECT_TRUE(ParseNumbers(FormatNumbers(all), dtype).value() == all);
  }
}

TEST(ConstantSyntax, RandomWideFloatsAndSubnormalsRoundTrip) {
  std::mt19937_64 random(1);
  for (DType dtype : {kF32, kF64}) {
    Tensor some(dtype, {4096});
    for (int i = 0; i < some.size(); ++i)
      some.Set(i, Scalar::FromBits(dtype, random() >> (i % 64)));
    EXPECT_TRUE(ParseNumbers(FormatNumbers(some), dtype).value() == some);
  }
}

TEST(ConstantSyntax, WritesWhatAPersonWould) {
  const std::string text = "0.1, 100, -0, 1e-05, -inf, nan, 0x7fc00001";
  EXPECT_EQ(FormatNumbers(*ParseNumbers(text, kF32)), text);
  EXPECT_EQ(FormatNumbers(*ParseNumbers("[[+1 2.0]\n[1e3 0xffff]]", kI16)), "1, 2, 1000, -1");
}

TEST(ConstantSyntax, RefusesWhatTheTypeCannotHold) {
  const std::vector<std::pair<const char*, DType>> misfits = {
      {"70000", kF16}, {"128", kI8}, {"-1", kU64},   {"0.5", kI32},
      {"2", kBool},    {"nan", kI8}, {"0x100", kU8}, {"9223372036854775808", kI64}};
  for (const auto& [text, dtype] : misfits) {
    EXPECT_THAT(ParseNumber(text, dtype).status().ToString(), HasSubstr("cannot hold")) << text;
  }
  EXPECT_THAT(ParseNumber("1.5f", kF32).status().ToString(), HasSubstr("is not a number"));
}

}  // namespace
}  // namespace cinn_like
