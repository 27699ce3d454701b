// The steps that float instructions share: flushing, saturation, and the 16-bit formats. They are
// written apart from the compiler's own conversions, so that one mistake cannot hide another.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "runtime/sim/decoding/instruction.h"

namespace cinn_like::sim {

inline constexpr uint32_t kHalfInfinity = 0x7c00;
// The bits of a float32 that tf32 keeps.
inline constexpr uint32_t kTensorFloatBits = 0xffffe000;

// The bits of the float32 that equals the float16 in the low half.
inline constexpr auto kFromHalf = [](uint32_t bits) {
  const uint32_t magnitude = bits & 0x7fff;
  const float subnormal = static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F;
  uint32_t wide = (magnitude << 13) + ((127 - 15) << 23);
  if (magnitude < 0x400) wide = std::bit_cast<uint32_t>(subnormal);
  if (magnitude >= kHalfInfinity) wide = 0x7f800000;
  return magnitude > kHalfInfinity ? 0x7fffffff : wide | (bits & 0x8000) << 16;
};

// Every float32 operation gives this one NaN; float64 keeps payloads.
template <typename T>
T Canonical(T value) {
  if constexpr (std::is_same_v<T, float>) {
    return std::isnan(value) ? std::bit_cast<float>(0x7fffffff) : value;
  } else {
    return value;
  }
}

template <typename T>
T Flushed(T value) {
  return std::abs(value) < std::numeric_limits<T>::min() ? std::copysign(T{0}, value) : value;
}

// .ftz: a subnormal float32 becomes a zero of the same sign.
Value FlushToZero(Instruction& in, Value value);
// .sat: clamps a float32 or float64 to [0, 1], and NaN becomes 0.
Value Saturate(Instruction& in, Type type, Value value);

// The float32 that equals a float16 or bfloat16.
Value WidenToFloat32(Instruction& in, Type from, Value value);
// Rounds a float32 or float64 once, to a float16 or bfloat16.
Value RoundToNarrow(Instruction& in, Type to, Type from, Value value, Rounding rounding);

}  // namespace cinn_like::sim
