#include "hlir/dtype.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace cinn_like {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Rounds to a float of 8 or 16 bits.
inline uint16_t NarrowBits(DType type, double value) {
  const int fraction = kDTypes[type].fraction_bits;
  const uint64_t overflow = OverflowBits(type);
  const auto bits = std::bit_cast<uint64_t>(value);
  const uint64_t sign = bits >> 63 << (BitsOf(type) - 1);
  if (std::isnan(value)) return sign | overflow | 1U << (fraction - 1);
  const int exponent = static_cast<int>(bits >> 52 & 0x7ff) - 1023 + ExponentBias(type);
  const int dropped = 52 - fraction + std::max(0, 1 - exponent);
  if (dropped > 53) return sign;
  const uint64_t significand = (bits & ((1ULL << 52) - 1)) | 1ULL << 52;
  const uint64_t rounded =
      (significand + (1ULL << (dropped - 1)) - 1 + (significand >> dropped & 1)) >> dropped;
  // The leading one of `rounded` adds the last unit of the exponent, and so does a carry.
  const uint64_t magnitude =
      (static_cast<uint64_t>(std::max(0, exponent - 1)) << fraction) + rounded;
  return sign | std::min(magnitude, overflow);
}

double FromFloat8Bits(DType type, uint64_t bits) {
  const int fraction = kDTypes[type].fraction_bits;
  const auto magnitude = static_cast<int>(bits & 0x7f);
  const int exponent = std::max(magnitude >> fraction, 1);
  double value = std::ldexp(magnitude - ((exponent - 1) << fraction),
                            exponent - ExponentBias(type) - fraction);
  if (magnitude >= OverflowBits(type))
    value = magnitude == OverflowBits(type) && kDTypes[type].has_infinities ? kInfinity : NAN;
  return bits > 0x7f ? -value : value;
}

// A double that rounds to any narrower float as `magnitude` itself does.
double RoundToOdd(uint64_t magnitude) {
  if (magnitude >> 53 == 0) return static_cast<double>(magnitude);
  return static_cast<double>((magnitude & ~0x7ffULL) | ((magnitude & 0x7ff) != 0 ? 0x800 : 0));
}

}  // namespace

std::optional<DType> ParseDType(absl::string_view name) {
  for (DType type : kAllDTypes) {
    if (Name(type) == name) return type;
  }
  return std::nullopt;
}

uint16_t ToF16Bits(double value) { return NarrowBits(kF16, value); }
uint16_t ToBF16Bits(double value) { return NarrowBits(kBF16, value); }

float FromF16Bits(uint16_t bits) {
  const uint32_t sign = static_cast<uint32_t>(bits >> 15) << 31;
  const uint32_t magnitude = (bits & 0x7fffU) << 13;
  if ((bits & 0x7c00) == 0x7c00) return std::bit_cast<float>(sign | magnitude | 0x7f800000);
  return std::bit_cast<float>(sign | magnitude) * 0x1p112F;
}

float FromBF16Bits(uint16_t bits) {
  return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16);
}

Scalar Scalar::FromBits(DType type, uint64_t bits) {
  Scalar scalar;
  scalar.type_ = type;
  scalar.bits_ = bits & (~0ULL >> (64 - BitsOf(type)));
  if (type == kBool) scalar.bits_ = scalar.bits_ != 0 ? 1 : 0;
  return scalar;
}

Scalar Scalar::FromDouble(DType type, double value) {
  switch (type) {
    case kBool:
      return FromBits(type, value != 0 ? 1 : 0);
    case kF32:
      return FromBits(type, std::bit_cast<uint32_t>(static_cast<float>(value)));
    case kF64:
      return FromBits(type, std::bit_cast<uint64_t>(value));
    default:
      if (IsFloat(type)) return FromBits(type, NarrowBits(type, value));
      if (std::isnan(value)) return FromBits(type, 0);
      if (value <= Lowest(type).ToDouble()) return Lowest(type);
      if (value >= Highest(type).ToDouble()) return Highest(type);
      return IsSigned(type) ? FromInt(type, static_cast<int64_t>(value))
                            : FromBits(type, static_cast<uint64_t>(value));
  }
}

Scalar Scalar::FromInt(DType type, int64_t value) { return FromBits(kI64, value).CastTo(type); }

Scalar Scalar::Lowest(DType type) {
  if (IsFloat(type)) return FromDouble(type, -Highest(type).ToDouble());
  return FromBits(type, IsSigned(type) ? 1ULL << (BitsOf(type) - 1) : 0);
}

Scalar Scalar::Highest(DType type) {
  if (!kDTypes[type].has_infinities) return Greatest(type);
  return IsFloat(type) ? FromDouble(type, kInfinity) : FromBits(type, ~Lowest(type).bits());
}

double Scalar::ToDouble() const {
  switch (type_) {
    case kF16:
      return FromF16Bits(bits_);
    case kBF16:
      return FromBF16Bits(bits_);
    case kF32:
      return std::bit_cast<float>(static_cast<uint32_t>(bits_));
    case kF64:
      return std::bit_cast<double>(bits_);
    default:
      if (IsFloat8(type_)) return FromFloat8Bits(type_, bits_);
      return IsSigned(type_) ? static_cast<double>(ToInt()) : static_cast<double>(bits_);
  }
}

int64_t Scalar::ToInt() const {
  const int unused = IsSigned(type_) ? 64 - BitsOf(type_) : 0;
  return static_cast<int64_t>(bits_ << unused) >> unused;
}

Scalar Scalar::CastTo(DType type) const {
  if (type == type_) return *this;
  if (IsFloat(type_) || type == kF64 || type == kBool) return FromDouble(type, ToDouble());
  if (!IsFloat(type)) return FromBits(type, ToInt());
  const bool negative = IsSigned(type_) && ToInt() < 0;
  return FromDouble(type,
                    negative ? -RoundToOdd(-static_cast<uint64_t>(ToInt())) : RoundToOdd(bits_));
}

}  // namespace cinn_like
