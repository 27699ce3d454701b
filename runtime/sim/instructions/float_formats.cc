#include "runtime/sim/instructions/float_formats.h"

#include <algorithm>

#include "runtime/sim/instructions/instruction_set.h"

namespace cinn_like::sim {
namespace {

constexpr uint32_t kNarrowNaN = 0x7fff;

// The two common roundings are free of branches, so that they vectorize.
constexpr auto kNearestHalf = [](uint32_t bits) {
  const uint32_t magnitude = bits & 0x7fffffff;
  // Beside 0.5, a float32 has the spacing of the subnormal halves.
  const uint32_t subnormal =
      std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) & 0x7ff;
  const uint32_t normal = (magnitude - ((127 - 15) << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  const uint32_t half = magnitude < 0x38800000 ? subnormal : std::min(normal, kHalfInfinity);
  return magnitude > 0x7f800000 ? kNarrowNaN : half | (bits >> 16 & 0x8000);
};

constexpr auto kNearestBrainFloat = [](uint32_t bits) {
  return (bits & 0x7fffffff) > 0x7f800000 ? kNarrowNaN : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
};

uint32_t RoundToFormat(double value, int fraction_bits, Rounding rounding) {
  if (std::isnan(value)) return kNarrowNaN;
  const int lowest_exponent = 2 - (1 << (14 - fraction_bits));
  const uint32_t infinity = 0x7fff >> fraction_bits << fraction_bits;
  const uint32_t sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isinf(value)) return sign | infinity;

  const int exponent = value == 0 ? lowest_exponent : std::max(std::ilogb(value), lowest_exponent);
  const double units = std::ldexp(std::abs(value), fraction_bits - exponent);
  const bool nearest = rounding == Rounding::kNearest;
  const bool away = rounding == (sign != 0 ? Rounding::kDown : Rounding::kUp);
  const double directed = away ? std::ceil(units) : std::floor(units);
  // The leading one of a normal number adds the last unit of the exponent field.
  const uint32_t magnitude = ((exponent - lowest_exponent) << fraction_bits) +
                             static_cast<uint32_t>(nearest ? std::rint(units) : directed);
  return sign | std::min(magnitude, nearest || away ? infinity : infinity - 1);
}

}  // namespace

Value FlushToZero(Instruction& in, Value value) {
  return in.Compute<float(float)>([](float a) { return Flushed(a); }, {value});
}

Value Saturate(Instruction& in, Type type, Value value) {
  return WithFloat(in, type, [&]<typename T>(T) {
    return in.Compute<T(T)>([](T a) { return a > 0 ? std::min(a, T{1}) : T{0}; }, {value});
  });
}

Value WidenToFloat32(Instruction& in, Type from, Value value) {
  if (from.kind == Type::kFloat) return in.Compute<uint32_t(uint32_t)>(kFromHalf, {value});
  return in.Compute<uint32_t(uint32_t)>([](uint32_t bits) { return bits << 16; }, {value});
}

Value RoundToNarrow(Instruction& in, Type to, Type from, Value value, Rounding rounding) {
  const bool half = to.kind == Type::kFloat;
  if (from == kFloat32 && rounding == Rounding::kNearest) {
    return half ? in.Compute<uint32_t(uint32_t)>(kNearestHalf, {value})
                : in.Compute<uint32_t(uint32_t)>(kNearestBrainFloat, {value});
  }
  const auto round = [](double a, int fraction_bits, int mode) {
    return RoundToFormat(a, fraction_bits, static_cast<Rounding>(mode));
  };
  return WithFloat(in, from, [&]<typename T>(T) {
    return in.Compute<uint32_t(T, int, int)>(
        round, {value, in.Constant(half ? 10 : 7), in.Constant(static_cast<int>(rounding))});
  });
}

}  // namespace cinn_like::sim
