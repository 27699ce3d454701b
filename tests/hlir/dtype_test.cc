#include "hlir/dtype.h"

#include <gtest/gtest.h>

#include <cmath>

#include "hlir/tensor.h"

namespace cinn_like {
namespace {

// By the format's definition.
double Decode(int bits, int fraction_bits) {
  const int top = (1 << (15 - fraction_bits)) - 1;
  const int exponent = bits >> fraction_bits & top;
  const int fraction = bits & ((1 << fraction_bits) - 1);
  const int significand = exponent == 0 ? fraction : fraction + (1 << fraction_bits);
  double magnitude = std::ldexp(significand, std::max(exponent, 1) - top / 2 - fraction_bits);
  if (exponent == top) magnitude = fraction == 0 ? INFINITY : NAN;
  return bits >> 15 != 0 ? -magnitude : magnitude;
}

class NarrowFloat : public testing::TestWithParam<DType> {
 protected:
  static double Value(int bits) { return Decode(bits, GetParam() == kF16 ? 10 : 7); }
  static uint64_t Bits(double value) { return Scalar::FromDouble(GetParam(), value).bits(); }
};
INSTANTIATE_TEST_SUITE_P(DType, NarrowFloat, testing::Values(kF16, kBF16));

TEST_P(NarrowFloat, EveryValueWidensExactlyAndComesBack) {
  for (int bits = 0; bits < 1 << 16; ++bits) {
    const double value = Scalar::FromBits(GetParam(), bits).ToDouble();
    if (std::isnan(Value(bits))) {
      ASSERT_TRUE(std::isnan(value) && std::isnan(Value(Bits(value)))) << bits;
    } else {
      ASSERT_EQ(value, Value(bits));
      ASSERT_EQ(Bits(value), bits);
    }
  }
}

TEST_P(NarrowFloat, EveryMidpointRoundsToEven) {
  for (int bits = 0; std::isfinite(Value(bits)); ++bits) {
    const bool last = std::isinf(Value(bits + 1));
    const double gap = last ? Value(bits) - Value(bits - 1) : Value(bits + 1) - Value(bits);
    const double middle = Value(bits) + gap / 2;
    ASSERT_EQ(Bits(std::nextafter(middle, 0)), bits);
    ASSERT_EQ(Bits(middle), bits + bits % 2);
    ASSERT_EQ(Bits(-std::nextafter(middle, INFINITY)), bits + 0x8001);
  }
  EXPECT_EQ(Value(Bits(1e300)), INFINITY);
  EXPECT_EQ(Bits(-5e-324), 0x8000);
}

TEST(Scalar, AFloatBecomesAnIntegerByTruncatingAndSaturating) {
  EXPECT_EQ(Scalar::FromDouble(kI8, -2.9).ToInt(), -2);
  EXPECT_EQ(Scalar::FromDouble(kI8, 300).ToInt(), 127);
  EXPECT_EQ(Scalar::FromDouble(kU8, -1).ToInt(), 0);
  EXPECT_EQ(Scalar::FromDouble(kI32, NAN).ToInt(), 0);
  EXPECT_EQ(Scalar::FromDouble(kI64, 0x1p63), Scalar::Highest(kI64));
  EXPECT_EQ(Scalar::FromDouble(kU64, 0x1p63).bits(), 1ULL << 63);
  EXPECT_EQ(Scalar::FromDouble(kBool, NAN).ToInt(), 1);
}

TEST(Scalar, IntegersWrapButAnyBitMakesABoolTrue) {
  EXPECT_EQ(Scalar::FromInt(kI8, 200).ToInt(), -56);
  EXPECT_EQ(Scalar::FromInt(kI8, -1).CastTo(kU32).ToInt(), 0xffffffff);
  EXPECT_EQ(Scalar::FromInt(kBool, 256).ToInt(), 1);
}

TEST(Scalar, AWideIntegerRoundsOnce) {
  const int64_t just_past_a_tie = (1LL << 60) + (1LL << 36) + 1;
  EXPECT_EQ(Scalar::FromInt(kF32, just_past_a_tie).ToDouble(), 0x1p60 + 0x1p37);
  EXPECT_EQ(Scalar::FromInt(kF32, -just_past_a_tie).ToDouble(), -0x1p60 - 0x1p37);
}

TEST(Scalar, ComparesBits) {
  EXPECT_EQ(Scalar::FromDouble(kF32, NAN), Scalar::FromDouble(kF32, NAN));
  EXPECT_NE(Scalar::FromDouble(kF32, 0.0), Scalar::FromDouble(kF32, -0.0));
}

TEST(DType, NamesParse) {
  for (DType type : kAllDTypes) EXPECT_EQ(ParseDType(Name(type)), type);
  EXPECT_EQ(ParseDType("float8"), std::nullopt);
}

TEST(Tensor, ChecksUntrustedBytes) {
  EXPECT_FALSE(Tensor::FromBytes(kF32, {2}, "1234").ok());
  EXPECT_FALSE(Tensor::FromBytes(kU8, {-2, -2}, "1234").ok());
  EXPECT_FALSE(Tensor::FromBytes(kU8, {1LL << 32, 1LL << 32}, "").ok());
  EXPECT_EQ(Tensor::FromBytes(kBool, {1}, "7")->bytes(), "\1");
}

}  // namespace
}  // namespace cinn_like
