#include "hlir/expr.h"

#include <gtest/gtest.h>

#include <random>

#include "hlir/expr_bounds.h"
#include "hlir/op.h"

namespace cinn_like {

void PrintTo(const Expr& expr, std::ostream* out) { *out << expr.ToString(); }

namespace {

constexpr int64_t kLeast = Range().min;
constexpr int64_t kGreatest = Range().max;

Expr Extent(const char* name) { return Expr::Symbol(name, {1, 1 << 20}); }

Expr Flatten(const Shape& index, const Shape& shape) {
  Expr flat = 0;
  for (size_t i = 0; i < shape.size(); ++i) flat = flat * shape[i] + index[i];
  return flat;
}

// The same sum, built from the inside out.
Expr FlattenByStrides(const Shape& index, const Shape& shape) {
  Expr flat = 0;
  Expr stride = 1;
  for (size_t i = shape.size(); i-- > 0; stride = stride * shape[i])
    flat = flat + index[i] * stride;
  return flat;
}

Shape Unflatten(Expr flat, const Shape& shape) {
  Shape index(shape.size());
  for (size_t i = shape.size(); i-- > 0; flat = flat / shape[i]) index[i] = flat % shape[i];
  return index;
}

Shape UnflattenByStrides(Expr flat, const Shape& shape) {
  Shape index(shape.size());
  Expr stride = 1;
  for (size_t i = shape.size(); i-- > 0; stride = stride * shape[i]) {
    index[i] = flat / stride % shape[i];
  }
  return index;
}

Shape IndexOf(const Shape& shape) {
  Shape index;
  for (Expr extent : shape) index.push_back(Expr::Index(absl::StrCat("i", index.size()), extent));
  return index;
}

std::vector<Shape> RandomShapes(const Shape& extents) {
  std::mt19937 random(1);
  std::vector<Shape> shapes(400);
  for (Shape& shape : shapes) {
    shape.resize(1 + random() % 5);
    for (Expr& extent : shape) extent = extents[random() % extents.size()];
  }
  return shapes;
}

std::vector<Shape> StaticShapes() { return RandomShapes({1, 2, 2, 3, 4, 6, 7, 8, 12, 64, 1031}); }
std::vector<Shape> SymbolicShapes() {
  return RandomShapes({1, 2, 3, 8, Extent("a"), Extent("b"), Extent("c")});
}

void ExpectRoundTrips(const Shape& shape) {
  SCOPED_TRACE(ToString(shape));
  const Expr flat = Expr::Index("f", Product(shape));
  ASSERT_EQ(Unflatten(flat, shape), UnflattenByStrides(flat, shape));
  ASSERT_EQ(Flatten(Unflatten(flat, shape), shape), flat);
  ASSERT_EQ(FlattenByStrides(Unflatten(flat, shape), shape), flat);
  const Shape index = IndexOf(shape);
  ASSERT_EQ(Unflatten(Flatten(index, shape), shape), index);
  ASSERT_EQ(UnflattenByStrides(Flatten(index, shape), shape), index);
}

TEST(Expr, FlatteningAndUnflatteningCancel) {
  for (const Shape& shape : StaticShapes()) ASSERT_NO_FATAL_FAILURE(ExpectRoundTrips(shape));
}

TEST(Expr, FlatteningAndUnflatteningCancelWithSymbolicExtents) {
  for (const Shape& shape : SymbolicShapes()) ASSERT_NO_FATAL_FAILURE(ExpectRoundTrips(shape));
}

TEST(Expr, AReshapedIndexKeepsItsOffset) {
  std::mt19937 random(2);
  for (const Shape& shape : StaticShapes()) {
    Shape other = shape;
    std::shuffle(other.begin(), other.end(), random);
    const Expr flat = Flatten(IndexOf(shape), shape);
    ASSERT_EQ(Flatten(Unflatten(flat, other), other), flat) << ToString(shape) << ToString(other);
    ASSERT_EQ(FlattenByStrides(UnflattenByStrides(flat, other), other), flat)
        << ToString(shape) << ToString(other);
  }
}

TEST(Expr, AThreadsIndexKeepsItsOffsetPastTheEnd) {
  const Expr flat =
      1024 * Expr::Index("block", 1000) + 8 * Expr::Index("thread", 128) + Expr::Index("lane", 8);
  for (const Shape& shape : StaticShapes()) {
    Shape index = Unflatten(flat, shape);
    index[0] = flat / Product(absl::MakeSpan(shape).subspan(1));
    ASSERT_EQ(Flatten(index, shape), flat) << ToString(shape);
    ASSERT_EQ(FlattenByStrides(index, shape), flat) << ToString(shape);
  }
}

TEST(Expr, ALaneSplitsOffAtACommonFactor) {
  const Expr v = Expr::Index("v", 3000);
  const Expr lane = Expr::Index("lane", 8);
  EXPECT_EQ((8 * v + lane) / 24, v / 3);
  EXPECT_EQ((8 * v + lane) % 24, 8 * (v % 3) + lane);
  EXPECT_EQ((8 * v + 5) / 24, v / 3);
  EXPECT_EQ((8 * v + lane) / 4, 2 * v + lane / 4);
}

TEST(Expr, DigitsHaveOneForm) {
  const Expr f = Expr::Index("f", 100000);
  EXPECT_EQ((f % 60 / 5).ToString(), "(f/5)%12");
  EXPECT_EQ(f / 3 / 5 % 7, f % 105 / 15);
  EXPECT_EQ(f % 60 % 5, f % 5);
  EXPECT_EQ(f % 5 + 5 * (f / 5 % 12), f % 60);
}

TEST(Expr, DividendsStayNearTheSizeOfATensorThroughAnyNumberOfShuffles) {
  for (const auto& [groups, size] : {std::pair(3, 8), {8, 3}, {35, 1031}, {3, 1 << 30}}) {
    const Expr first = Expr::Index("first", Expr(groups) * size);
    Expr position = first;
    int64_t expected = 22;
    for (int step = 0; step < 50; ++step) {
      position = position % groups * size + position / groups;
      expected = expected % groups * size + expected / groups;
      ASSERT_FALSE(IsTooIntricate(position, {.divisions = 1000, .depth = 1000})) << step;
    }
    EXPECT_EQ(Substitution({{first, 22}})(position), expected);
  }
}

TEST(Expr, LargeCoefficientsAreReducedUnderAModulus) {
  const Expr i = Expr::Index("i", 1 << 20);
  EXPECT_EQ((1000003 * (i % 10) + 1) % 5, (3 * i + 1) % 5);
}

TEST(Expr, SumsAndProductsHaveOneForm) {
  const Expr n = Extent("n");
  const Expr m = Extent("m");
  EXPECT_EQ((n + m) * (n - m), n * n - m * m);
  EXPECT_EQ(n * m * n, n * (n * m));
  EXPECT_EQ(6 * n * m / (2 * n), 3 * m);
  EXPECT_EQ((n + 1) * m / (n + 1), m);
  EXPECT_EQ(Min(n, m), Min(m, n));
  EXPECT_EQ(Max(n, n + m), n + m);
}

TEST(Expr, DivisionIsFloored) {
  EXPECT_EQ(Expr(-7) / 2, -4);
  EXPECT_EQ(Expr(-7) % 2, 1);
  EXPECT_EQ(CeilDiv(7, 2), 4);
  EXPECT_EQ((29 - Expr::Index("i", 30)) / 30, 0);
}

TEST(Expr, ADivisorIsKnownAndAHintProvesNothing) {
  const Expr n = Expr::Symbol("n", {8, kGreatest}, /*divisor=*/8, /*hint=*/64);
  EXPECT_TRUE(ProvablyDivisible(3 * n + 12, 4));
  EXPECT_FALSE(ProvablyDivisible(n, 16));
  EXPECT_FALSE(ProvablyLess(n, 65));
  EXPECT_EQ((n * n / 3 + 1).hint(), 1366);
}

TEST(Expr, AnIndexIsLessThanItsExtent) {
  const Shape shape = {Extent("n"), Extent("m")};
  const Expr flat = Flatten(IndexOf(shape), shape);
  EXPECT_TRUE(ProvablyLess(flat, Product(shape)));
  EXPECT_FALSE(ProvablyLess(flat + 1, Product(shape)));
}

TEST(Expr, OverflowIsInvalidAndSpreads) {
  const Expr n = Extent("n");
  for (Expr bad :
       {Expr(kGreatest) + 1, -Expr(kLeast), Expr(1LL << 32) * (1LL << 31), n * kGreatest + n,
        n * kGreatest * 2, n / 0, n % -3, n / -n, Expr::Symbol("empty", {1, 0})}) {
    for (Expr result : {bad, bad + n, bad - bad, bad * 0, bad / 2, n % bad, Min(bad, n),
                        Expr::Index("i", bad), Substitution({{n, 1}})(bad)}) {
      EXPECT_FALSE(result.valid()) << result.ToString();
    }
    EXPECT_FALSE(ProvablyLess(bad, bad + 1));
    EXPECT_FALSE(ProvablyDivisible(bad, 1));
  }
  EXPECT_FALSE(Substitution({{n, 1 << 20}})(n * n * n * n).valid());
}

TEST(Expr, TheEndsOfInt64AreOrdinaryConstants) {
  const Expr n = Extent("n");
  EXPECT_EQ(Min(n, kGreatest), n);
  EXPECT_EQ(Max(n + kLeast, -1), -1);
  EXPECT_EQ((n + kLeast).range().max, kLeast + (1 << 20));
  EXPECT_EQ((kGreatest - n).range().min, kGreatest - (1 << 20));
  EXPECT_FALSE(ProvablyLess(Expr::Symbol("any", {}) + kLeast, 1));
}

TEST(Expr, Prints) {
  const Expr n = Extent("n");
  EXPECT_EQ((4 * n + Extent("m") / 2 + 1).ToString(), "4*n + m/2 + 1");
  EXPECT_EQ((-2 * (n % 3) - 1).ToString(), "-2*(n%3) - 1");
  EXPECT_EQ(Expr::Invalid().ToString(), "<overflow>");
}

}  // namespace
}  // namespace cinn_like
