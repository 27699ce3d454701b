// The element types of tensors, and the 16-bit float formats that C++ lacks.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "absl/strings/string_view.h"

namespace cinn_like {

// A bool takes one byte, which is 0 or 1.
enum DType : uint8_t {
  kBool,
  kI8,
  kI16,
  kI32,
  kI64,
  kU8,
  kU16,
  kU32,
  kU64,
  kF16,
  kBF16,
  kF32,
  kF64
};

inline constexpr std::array kAllDTypes = {kBool, kI8,  kI16, kI32,  kI64, kU8, kU16,
                                          kU32,  kU64, kF16, kBF16, kF32, kF64};

constexpr bool IsSigned(DType type) { return type >= kI8 && type <= kI64; }
constexpr bool IsUnsigned(DType type) { return type >= kU8 && type <= kU64; }
constexpr bool IsInteger(DType type) { return IsSigned(type) || IsUnsigned(type); }
constexpr bool IsFloat(DType type) { return type >= kF16; }
constexpr bool IsNarrowFloat(DType type) { return type == kF16 || type == kBF16; }

// The type in which arithmetic on `type` is done.
constexpr DType ComputeType(DType type) { return IsNarrowFloat(type) ? kF32 : type; }

constexpr int SizeOf(DType type) {
  constexpr std::array kSizes = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8};
  return kSizes[type];
}

// NumPy's name for the type, such as "float16".
absl::string_view Name(DType type);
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
  // Takes the low SizeOf(type) bytes of `bits`.
  static Scalar FromBits(DType type, uint64_t bits);
  // These convert as a cast does: floats round to nearest even; a float becomes an integer by
  // truncating and saturating, with NaN as 0; integers wrap; bool is "not zero".
  static Scalar FromDouble(DType type, double value);
  static Scalar FromInt(DType type, int64_t value);
  // The ends of the type's order: infinities for floats.
  static Scalar Lowest(DType type);
  static Scalar Highest(DType type);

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
