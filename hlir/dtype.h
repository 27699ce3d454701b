// The element types of tensors, and the float formats that C++ lacks.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "absl/strings/string_view.h"

namespace cinn_like {

// clang-format off
enum DType : uint8_t {
  kBool, kI8, kI16, kI32, kI64, kU8, kU16, kU32, kU64, kF16, kBF16, kF32, kF64,
  kI4, kU4, kE4M3, kE5M2,
};
// clang-format on

struct DTypeInfo {
  enum Kind : uint8_t { kBoolean, kSigned, kUnsigned, kFloat };
  // That of NumPy or of ml_dtypes.
  absl::string_view name;
  Kind kind;
  // An element has the low bits of whole bytes. A bool's byte is 0 or 1.
  int bits;
  // Arithmetic on it is done in this type.
  DType compute;
  // It has no arithmetic: ops can only move it, or cast it.
  bool is_storage = false;
  // A float without infinities has one NaN of each sign, whose other bits are all set.
  int fraction_bits = 0;
  bool has_infinities = true;
};

// In the order of DType.
inline constexpr auto kDTypes = std::to_array<DTypeInfo>({
    {"bool", DTypeInfo::kBoolean, 8, kBool},
    {"int8", DTypeInfo::kSigned, 8, kI8},
    {"int16", DTypeInfo::kSigned, 16, kI16},
    {"int32", DTypeInfo::kSigned, 32, kI32},
    {"int64", DTypeInfo::kSigned, 64, kI64},
    {"uint8", DTypeInfo::kUnsigned, 8, kU8},
    {"uint16", DTypeInfo::kUnsigned, 16, kU16},
    {"uint32", DTypeInfo::kUnsigned, 32, kU32},
    {"uint64", DTypeInfo::kUnsigned, 64, kU64},
    {"float16", DTypeInfo::kFloat, 16, kF32, false, 10},
    {"bfloat16", DTypeInfo::kFloat, 16, kF32, false, 7},
    {"float32", DTypeInfo::kFloat, 32, kF32, false, 23},
    {"float64", DTypeInfo::kFloat, 64, kF64, false, 52},
    {"int4", DTypeInfo::kSigned, 4, kI4, true},
    {"uint4", DTypeInfo::kUnsigned, 4, kU4, true},
    {"float8_e4m3fn", DTypeInfo::kFloat, 8, kE4M3, true, 3, false},
    {"float8_e5m2", DTypeInfo::kFloat, 8, kE5M2, true, 2},
});

inline constexpr auto kAllDTypes = [] {
  std::array<DType, kDTypes.size()> all{};
  for (size_t i = 0; i < all.size(); ++i) all[i] = static_cast<DType>(i);
  return all;
}();

constexpr bool IsSigned(DType type) { return kDTypes[type].kind == DTypeInfo::kSigned; }
constexpr bool IsUnsigned(DType type) { return kDTypes[type].kind == DTypeInfo::kUnsigned; }
constexpr bool IsInteger(DType type) { return IsSigned(type) || IsUnsigned(type); }
constexpr bool IsFloat(DType type) { return kDTypes[type].kind == DTypeInfo::kFloat; }
constexpr bool IsStorageType(DType type) { return kDTypes[type].is_storage; }
constexpr int BitsOf(DType type) { return kDTypes[type].bits; }
constexpr int SizeOf(DType type) { return (BitsOf(type) + 7) / 8; }
constexpr bool IsNarrowFloat(DType type) { return IsFloat(type) && BitsOf(type) == 16; }
constexpr bool IsFloat8(DType type) { return IsFloat(type) && BitsOf(type) == 8; }
constexpr DType ComputeType(DType type) { return kDTypes[type].compute; }
constexpr int ExponentBias(DType real) {
  return (1 << (BitsOf(real) - 2 - kDTypes[real].fraction_bits)) - 1;
}
// The bits of the magnitude that follows the greatest finite one, for a float of 8 or 16 bits.
constexpr uint32_t OverflowBits(DType real) {
  const uint32_t all = (1U << (BitsOf(real) - 1)) - 1;
  const int fraction = kDTypes[real].fraction_bits;
  return kDTypes[real].has_infinities ? all >> fraction << fraction : all;
}

// The type that a .npy file holds it in, since NumPy itself lacks some.
constexpr DType NumpyType(DType type) {
  if (type == kBF16 || IsFloat8(type)) return kF32;
  return type == kI4 ? kI8 : type == kU4 ? kU8 : type;
}

constexpr absl::string_view Name(DType type) { return kDTypes[type].name; }
std::optional<DType> ParseDType(absl::string_view name);

// Narrowing rounds once, to nearest even.
uint16_t ToF16Bits(double value);
uint16_t ToBF16Bits(double value);
float FromF16Bits(uint16_t bits);
float FromBF16Bits(uint16_t bits);

// One element. Constants compare by their bits, so NaN equals itself and 0.0 is not -0.0.
class Scalar {
 public:
  Scalar() = default;
  // Takes the low BitsOf(type) of `bits`.
  static Scalar FromBits(DType type, uint64_t bits);
  // These convert as a cast does: floats round to nearest even; a float becomes an integer by
  // truncating and saturating, with NaN as 0; integers wrap; bool is "not zero".
  static Scalar FromDouble(DType type, double value);
  static Scalar FromInt(DType type, int64_t value);
  // The ends of the type's order: infinities for the floats that have them.
  static Scalar Lowest(DType type);
  static Scalar Highest(DType type);
  // The greatest finite value of a float of 8 or 16 bits.
  static Scalar Greatest(DType real) { return FromBits(real, OverflowBits(real) - 1); }

  DType type() const { return type_; }
  uint64_t bits() const { return bits_; }
  double ToDouble() const;
  // For bool and integers. A uint64 above 2^63 wraps.
  int64_t ToInt() const;
  Scalar CastTo(DType type) const;

  friend bool operator==(const Scalar&, const Scalar&) = default;
  template <typename H>
  friend H AbslHashValue(H state, const Scalar& scalar) {
    return H::combine(std::move(state), scalar.type_, scalar.bits_);
  }

 private:
  DType type_ = kBool;
  uint64_t bits_ = 0;
};

}  // namespace cinn_like
