// cvt, between every pair of integer and float types.
#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <utility>

#include "runtime/sim/instructions/float_formats.h"
#include "runtime/sim/instructions/instruction_set.h"

namespace cinn_like::sim {
namespace {

template <typename Emit>
Value WithAnyInteger(Instruction& in, Type type, Emit emit) {
  if (type.bytes != 1 || !type.is_integer()) return WithInteger(in, type, emit);
  return type.kind == Type::kSigned ? emit(int8_t{}) : emit(uint8_t{});
}

// Extends a narrow integer to a word, so that conversions need only start from 32 or 64 bits.
template <typename Emit>
Value WithWholeWords(Instruction& in, Type type, Value& value, Emit emit) {
  if (type.bytes < 4) value = UnpackElement(in, {value.low}, type, 0);
  if (type.kind == Type::kSigned) return type.bytes == 8 ? emit(int64_t{}) : emit(int32_t{});
  return type.bytes == 8 ? emit(uint64_t{}) : emit(uint32_t{});
}

template <typename To>
constexpr auto kClampInteger = [](auto a) -> To {
  if (std::cmp_less(a, std::numeric_limits<To>::min())) return std::numeric_limits<To>::min();
  if (std::cmp_greater(a, std::numeric_limits<To>::max())) return std::numeric_limits<To>::max();
  return static_cast<To>(a);
};

// NaN becomes 0, except from float64 or to 64 bits, where only the top bit is set.
template <typename To>
constexpr auto kClampFloat = []<typename From>(From a) -> To {
  using Limits = std::numeric_limits<To>;
  constexpr auto kTopBit = static_cast<To>(1ULL << (8 * sizeof(To) - 1));
  if (std::isnan(a)) return sizeof(From) == 8 || sizeof(To) == 8 ? kTopBit : 0;
  if (a <= static_cast<From>(Limits::min())) return Limits::min();
  return a >= static_cast<From>(Limits::max()) ? Limits::max() : static_cast<To>(a);
};

// A double that rounds to any 16-bit float as the integer itself does: lost bits leave a trace.
constexpr auto kStickyDouble = [](auto a) {
  const bool negative = std::cmp_less(a, 0);
  uint64_t magnitude = negative ? -static_cast<uint64_t>(a) : a;
  if (magnitude >> 53 != 0 && (magnitude & 0x7ff) != 0) magnitude = (magnitude & ~0x7ffULL) | 0x800;
  return negative ? -static_cast<double>(magnitude) : static_cast<double>(magnitude);
};

Rounding RequireRounding(Instruction& in) {
  return static_cast<Rounding>(in.Require({"rn", "rz", "rm", "rp"}));
}

Value RoundToIntegral(Instruction& in, Type type, Value value, int mode) {
  return WithFloat(in, type, [&]<typename T>(T) {
    const auto emit = [&](auto round) {
      return in.Compute<T(T)>([](T a) { return Canonical(decltype(round)()(a)); }, {value});
    };
    if (mode == 0) return emit([](T a) { return std::rint(a); });
    if (mode == 1) return emit([](T a) { return std::trunc(a); });
    if (mode == 2) return emit([](T a) { return std::floor(a); });
    return emit([](T a) { return std::ceil(a); });
  });
}

Value IntegerToInteger(Instruction& in, Type to, Type from, Value value) {
  const bool saturate = in.Take("sat");
  return WithWholeWords(in, from, value, [&]<typename From>(From) {
    if (saturate) {
      return WithAnyInteger(in, to, [&]<typename To>(To) {
        return in.Compute<To(From)>(kClampInteger<To>, {value});
      });
    }
    if (to.bytes == 8) return in.ComputeBits<uint64_t(From)>(std::identity(), {value});
    return UnpackElement(in, {value.low}, to, 0);
  });
}

Value IntegerToFloat(Instruction& in, Type to, Type from, Value value) {
  const Rounding rounding = RequireRounding(in);
  // No integer is subnormal.
  if (to == kFloat32) in.Take("ftz");
  const Value result = WithWholeWords(in, from, value, [&]<typename From>(From) {
    if (to.is_narrow_float()) {
      return RoundToNarrow(in, to, kFloat64, in.Compute<double(From)>(kStickyDouble, {value}),
                           rounding);
    }
    // The host builds unsigned conversions from sums, and a zero sum is -0 when rounding down.
    const auto convert = []<typename To>(To) {
      return [](From a) { return a == 0 ? To{0} : static_cast<To>(a); };
    };
    return WithFloat(in, to, [&]<typename To>(To zero) {
      return in.Compute<To(From)>(convert(zero), {value}, rounding);
    });
  });
  return in.Take("sat") ? Saturate(in, to, result) : result;
}

Value FloatToInteger(Instruction& in, Type to, Type from, Value value) {
  // It saturates with or without the modifier.
  in.Take("sat");
  if (from == kFloat32 && in.Take("ftz")) value = FlushToZero(in, value);
  if (from.is_narrow_float()) value = WidenToFloat32(in, std::exchange(from, kFloat32), value);
  value = RoundToIntegral(in, from, value, in.Require({"rni", "rzi", "rmi", "rpi"}));
  return WithFloat(in, from, [&]<typename From>(From) {
    return WithAnyInteger(
        in, to, [&]<typename To>(To) { return in.Compute<To(From)>(kClampFloat<To>, {value}); });
  });
}

// The modifiers of a conversion between floats, which a pair applies to both of its halves.
struct FloatConversion {
  Rounding rounding = Rounding::kNearest;
  std::optional<int> integral;
  bool flush = false;
  bool saturate = false;
  bool relu = false;
};

FloatConversion TakeFloatConversion(Instruction& in, Type to, Type from) {
  FloatConversion how;
  if (to.bytes < from.bytes) {
    how.rounding = RequireRounding(in);
  } else if (to == from) {
    how.integral = in.TakeOneOf({"rni", "rzi", "rmi", "rpi"});
  } else if (to.bytes == from.bytes) {
    how.rounding = in.TakeRounding().value_or(Rounding::kNearest);
  }
  how.flush = (to == kFloat32 || from == kFloat32) && in.Take("ftz");
  how.saturate = in.Take("sat");
  how.relu = to.is_narrow_float() && from == kFloat32 && in.Take("relu");
  return how;
}

Value FloatToFloat(Instruction& in, Type to, Type from, Value value, const FloatConversion& how) {
  if (how.flush && from == kFloat32) value = FlushToZero(in, value);
  if (from.is_narrow_float()) value = WidenToFloat32(in, std::exchange(from, kFloat32), value);
  if (how.integral) value = RoundToIntegral(in, from, value, *how.integral);
  // Clamping commutes with rounding, since 0 and 1 are exact in every format.
  if (how.saturate) value = Saturate(in, from, value);
  if (how.relu) value = in.Compute<float(float)>([](float a) { return a <= 0 ? 0 : a; }, {value});
  if (to.is_narrow_float()) return RoundToNarrow(in, to, from, value, how.rounding);
  if (to == kFloat64 && from == kFloat32)
    return in.Compute<double(float)>(std::identity(), {value});
  if (to == kFloat32 && from == kFloat64) {
    value = in.Compute<float(double)>(std::identity(), {value}, how.rounding);
  }
  return how.flush && to == kFloat32 ? FlushToZero(in, value) : value;
}

// The first operand becomes the high half.
Value FloatsToPair(Instruction& in, Type to) {
  const Type half{to.kind, 2};
  const FloatConversion how = TakeFloatConversion(in, half, kFloat32);
  const Value high = FloatToFloat(in, half, kFloat32, in.Read(1, kFloat32), how);
  const Value low = FloatToFloat(in, half, kFloat32, in.Read(2, kFloat32), how);
  return {PackWords(in, {low, high}, 2)[0]};
}

Value Converted(Instruction& in, Type to, Type from) {
  if (to.pair && from == kFloat32) return FloatsToPair(in, to);
  if (to.pair || from.pair || to == kPred || from == kPred) return in.FailOnType();
  const Value value = in.Read(1, from);
  if (from.is_integer()) {
    return (to.is_integer() ? IntegerToInteger : IntegerToFloat)(in, to, from, value);
  }
  if (to.is_integer()) return FloatToInteger(in, to, from, value);
  return FloatToFloat(in, to, from, value, TakeFloatConversion(in, to, from));
}

// To nearest, with ties away from zero.
constexpr auto kToTensorFloat = [](uint32_t bits) {
  return ((bits & 0x7fffffff) > 0x7f800000 ? 0x7fffffff : bits + 0x1000) & kTensorFloatBits;
};

void Convert(Instruction& in) {
  if (in.Take("tf32")) {
    in.Require({"rna"});
    in.Require({"f32"});
    return in.Write(0, kB32,
                    in.Compute<uint32_t(uint32_t)>(kToTensorFloat, {in.Read(1, kFloat32)}));
  }
  const Type to = in.TakeType();
  const Type from = in.TakeType();
  in.Write(0, to, Converted(in, to, from));
}

}  // namespace

std::vector<Opcode> ConversionOpcodes() { return {{"cvt", Convert}}; }

}  // namespace cinn_like::sim
