#include "runtime/tensors/compare.h"

#include <gtest/gtest.h>

#include <cmath>

namespace cinn_like {
namespace {

Tensor Row(DType type, const std::vector<double>& values) {
  return Tensor::FromDoubles(type, {std::ssize(values)}, values);
}

TEST(Compare, FindsTheWorstElementAndScalesByTheRootMeanSquare) {
  const Comparison result = Compare(Tensor::FromDoubles(kF16, {2, 2}, {4.0625, 0, 0.125, 0}),
                                    Tensor::FromDoubles(kF32, {2, 2}, {4, 0, 0, 0}));
  EXPECT_DOUBLE_EQ(result.ratio, 0.125 / (5e-3 * 2));
  EXPECT_EQ(result.position, 2);
  EXPECT_EQ(result.description, "at [1, 0]: 0.125, expected 0 (12.5 times the allowance)");
}

TEST(Compare, EachFloatTypeHasItsOwnTolerance) {
  for (const DType type : {kF16, kBF16, kF32, kF64}) {
    // The allowance here is twice the tolerance.
    EXPECT_TRUE(Compare(Row(type, {1 + 1.5 * Tolerance(type)}), Row(type, {1})).ok());
    EXPECT_FALSE(Compare(Row(type, {1 + 2.5 * Tolerance(type)}), Row(type, {1})).ok());
  }
  EXPECT_FALSE(Compare(Row(kF64, {2e300}), Row(kF64, {1e300})).ok());
  EXPECT_FALSE(Compare(Row(kF32, {1e-20}), Row(kF32, {0})).ok());
}

TEST(Compare, NonFiniteValuesMustMatchInPlace) {
  const Tensor expected = Row(kF32, {NAN, INFINITY, 0, 1});
  EXPECT_EQ(Compare(Row(kF32, {-NAN, INFINITY, -0.0, 1}), expected).description, "exact");
  EXPECT_EQ(Compare(Row(kF32, {0, INFINITY, 0, 1}), expected).position, 0);
  EXPECT_EQ(Compare(Row(kF32, {NAN, -INFINITY, 0, 1}), expected).position, 1);
  EXPECT_EQ(Compare(Row(kF32, {NAN, INFINITY, NAN, 1}), expected).ratio, INFINITY);
  EXPECT_FALSE(Compare(Row(kF32, {NAN, INFINITY, 0, 2}), expected).ok());
}

TEST(Compare, IntegersAreExactEvenBeyondADoublesPrecision) {
  const Comparison result = Compare(Tensor::FromScalar(Scalar::FromInt(kI64, (1LL << 60) + 1)),
                                    Tensor::FromScalar(Scalar::FromInt(kI64, 1LL << 60)));
  EXPECT_FALSE(result.ok());
  EXPECT_EQ(result.description, "at []: 1152921504606846977, expected 1152921504606846976");
}

TEST(Compare, Int8MayBeOffByOneInOnePlaceInAThousand) {
  const auto ratio = [](const std::vector<int>& errors) {
    Tensor actual(kI8, {2000});
    for (size_t i = 0; i < errors.size(); ++i) actual.Set(i, Scalar::FromInt(kI8, errors[i]));
    return Compare(actual, Tensor(kI8, {2000})).ratio;
  };
  EXPECT_DOUBLE_EQ(ratio({1, -1}), 1);
  EXPECT_DOUBLE_EQ(ratio({1, -1, 1}), 1.5);
  EXPECT_DOUBLE_EQ(ratio({-128}), 128);
}

TEST(Compare, MaskedElementsCountForNothing) {
  const std::vector<bool> mask = {true, false};
  EXPECT_TRUE(Compare(Row(kF32, {1, NAN}), Row(kF32, {1, 2}), &mask).ok());
  EXPECT_FALSE(Compare(Row(kF32, {2, 0}), Row(kF32, {1, 1e30}), &mask).ok());
  EXPECT_TRUE(Compare(Row(kI32, {1, 5}), Row(kI32, {1, 2}), &mask).ok());
}

TEST(CompareWithSpread, HugeElementsLendNoAllowanceHoweverManyTheyAre) {
  for (const int huge : {1, 500, 990, 999}) {
    std::vector<double> expected(1000, -3e4);
    for (int i = huge; i < 1000; ++i) expected[i] = std::sin(i);
    std::vector<double> actual = expected;
    for (const DType type : {kF16, kF32}) {
      actual.back() = expected.back() * (1 + Tolerance(type) / 2);
      EXPECT_TRUE(CompareWithSpread(Row(type, actual), Row(type, expected), {}).worst.ok());
      actual.back() = expected.back() + 4 * Tolerance(type);
      EXPECT_EQ(CompareWithSpread(Row(type, actual), Row(type, expected), {}).outside, 1) << huge;
    }
  }
  EXPECT_FALSE(CompareWithSpread(Row(kF32, {0.5, -1e9}), Row(kF32, {0, -1e9}), {}).worst.ok());
}

TEST(CompareWithSpread, AFewSmallElementsAreHeldToTheirOwnMagnitude) {
  for (const DType type : {kF16, kBF16, kF32}) {
    std::vector<double> expected(500000, -6e4);
    expected[0] = 0.5;
    std::vector<double> actual = expected;
    actual[0] = 0.625;
    EXPECT_EQ(CompareWithSpread(Row(type, actual), Row(type, expected), {}).outside, 1);
  }
}

// Those from 0 to 127 that pass for `expected`. The first sample is the unperturbed value.
std::vector<int> Passing(DType type, bool is_amount, double expected,
                         const std::vector<double>& samples) {
  RoundingSpread spread(Row(type, {samples.front()}), is_amount);
  for (const double sample : samples) spread.Add(Row(type, {sample}));
  std::vector<int> passing;
  for (int i = 0; i < 128; ++i) {
    if (CompareWithSpread(Row(type, {1.0 * i}), Row(type, {expected}), spread).worst.ok())
      passing.push_back(i);
  }
  return passing;
}

TEST(CompareWithSpread, AStepMayBeTakenOnceAndOnlyOnTheSideThatWasSampled) {
  for (const DType type : {kU8, kI8, kI64, kF32}) {
    EXPECT_EQ(Passing(type, true, 5, {5}), std::vector({5}));
    EXPECT_EQ(Passing(type, true, 5, {5, 4}), std::vector({4, 5}));
    // A conversion has taken the step already.
    EXPECT_EQ(Passing(type, true, 5, {4, 5}), std::vector({4, 5}));
  }
}

TEST(CompareWithSpread, AnIndexMustBeASampleButAnAmountMayLieBetweenTwo) {
  EXPECT_EQ(Passing(kI64, false, 120, {120, 41}), std::vector({41, 120}));
  EXPECT_EQ(Passing(kI64, true, 5, {5, 8}), std::vector({5, 6, 7, 8}));
  EXPECT_EQ(Passing(kF32, true, 5, {5, 4, 6}), std::vector({3, 4, 5, 6, 7}));
}

TEST(CompareWithSpread, ASpreadThatMissesTheExpectedValueExcusesNothing) {
  for (const bool is_amount : {false, true})
    EXPECT_EQ(Passing(kI32, is_amount, 9, {0, 1}), std::vector({9}));
}

TEST(CompareWithSpread, NoSpreadExcusesOrComesOfANonFiniteValue) {
  RoundingSpread spread(Row(kF32, {1, 1}), true);
  spread.Add(Row(kF32, {1e30, INFINITY}));
  EXPECT_FALSE(CompareWithSpread(Row(kF32, {NAN, 1}), Row(kF32, {1, 1}), spread).worst.ok());
  EXPECT_FALSE(CompareWithSpread(Row(kF32, {1, 2}), Row(kF32, {1, 1}), spread).worst.ok());
}

TEST(Compare, ShapesAndTypesMustAgree) {
  EXPECT_EQ(Compare(Tensor(kF32, {2}), Tensor(kF32, {1, 2})).description,
            "float32[2], expected float32[1, 2]");
  EXPECT_FALSE(Compare(Tensor(kI32, {2}), Tensor(kF32, {2})).ok());
  EXPECT_TRUE(Compare(Tensor(kF16, {0}), Tensor(kF32, {0})).ok());
}

}  // namespace
}  // namespace cinn_like
