#include "hlir/bit_cast.h"

#include <cmath>
#include <limits>

#include "hlir/ops.h"

namespace cinn_like {
namespace {

using enum ScalarOp;

constexpr double kRealInfinity = std::numeric_limits<double>::infinity();

struct FloatFormat {
  explicit FloatFormat(DType type)
      : exponent_bits(type == kF16   ? 5
                      : type == kF64 ? 11
                                     : 8),
        fraction_bits(8 * SizeOf(type) - 1 - exponent_bits) {}

  int64_t top_exponent() const { return (int64_t{1} << exponent_bits) - 1; }
  int64_t implicit_one() const { return int64_t{1} << fraction_bits; }
  double smallest_normal() const { return std::ldexp(1.0, 2 - (1 << (exponent_bits - 1))); }

  int exponent_bits;
  int fraction_bits;
};

// x * 2^exponent, in two steps because 2^1024 is no float64.
Value TimesPowerOfTwo(Value x, int exponent) {
  return x * std::ldexp(1.0, exponent / 2) * std::ldexp(1.0, exponent - exponent / 2);
}

// An int64 whose low bits are those of `x`.
Value BitsOf(Value x) {
  Builder& b = x.builder();
  const FloatFormat format(x.dtype());
  const Value real = Cast(Cast(x, x.dtype()), kF64);
  const Value magnitude = Abs(real);
  // Searches for the largest normal power of two that is at most the magnitude.
  Value power = b.Constant(kF64, format.smallest_normal());
  Value doublings = b.Extent(0);
  for (int step = 1 << (format.exponent_bits - 1); step > 0; step /= 2) {
    const Value larger = TimesPowerOfTwo(power, step);
    const Value fits = Map(kLessEqual, {larger, magnitude});
    power = Select(fits, larger, power);
    doublings = doublings + Select(fits, b.Extent(step), b.Extent(0));
  }
  const Value significand = Cast(TimesPowerOfTwo(magnitude / power, format.fraction_bits), kI64);
  const int64_t infinity = format.top_exponent() * format.implicit_one();
  const Value special = Select(Map(kIsNan, {real}), b.Extent(infinity + format.implicit_one() / 2),
                               b.Extent(infinity));
  const Value bits = Select(Less(magnitude, ScalarLike(real, kRealInfinity)),
                            doublings * b.Extent(format.implicit_one()) + significand, special);
  const Value zero = ScalarLike(real, 0);
  const Value negative = Less(Min(real, Reciprocal(real)), zero);
  const Value sign = Map(kShiftLeft, {Cast(negative, kI64), b.Extent(8 * SizeOf(x.dtype()) - 1)});
  return Map(kOr, {bits, sign});
}

Value FromBits(Value bits, DType to) {
  Builder& b = bits.builder();
  const FloatFormat format(to);
  const auto field = [&](Value from, int first, int64_t mask) {
    return Map(kAnd, {Map(kShiftRight, {from, b.Extent(first)}), b.Extent(mask)});
  };
  const auto is_set = [&](Value from, int bit) { return Cast(field(from, bit, 1), kBool); };
  const Value fraction = field(bits, 0, format.implicit_one() - 1);
  const Value exponent = field(bits, format.fraction_bits, format.top_exponent());
  const Value normal = Min(exponent, b.Extent(1));
  const Value doublings = exponent - normal;
  Value power = b.Constant(kF64, format.smallest_normal());
  for (int bit = 0; bit < format.exponent_bits; ++bit) {
    power = Select(is_set(doublings, bit), TimesPowerOfTwo(power, 1 << bit), power);
  }
  const Value significand = Cast(normal * b.Extent(format.implicit_one()) + fraction, kF64);
  const Value finite = TimesPowerOfTwo(significand, -format.fraction_bits) * power;
  const Value magnitude = Select(Less(exponent, b.Extent(format.top_exponent())), finite,
                                 ScalarLike(finite, kRealInfinity));
  const Value is_nan =
      Map(kAnd, {Map(kEqual, {exponent, b.Extent(format.top_exponent())}), Cast(fraction, kBool)});
  const Value number = Select(is_set(bits, 8 * SizeOf(to) - 1), -magnitude, magnitude);
  return Cast(Select(is_nan, ScalarLike(finite, std::nan("")), number), to);
}

}  // namespace

Value BitCast(Value x, DType to) {
  if (SizeOf(to) != SizeOf(x.dtype())) {
    return x.builder().Fail(BadInput(Name(x.dtype()), " and ", Name(to), " differ in size"));
  }
  if (to == x.dtype()) return x;
  const Value bits = IsFloat(x.dtype()) ? BitsOf(x) : x;
  return IsFloat(to) ? FromBits(Cast(bits, kI64), to) : Cast(bits, to);
}

}  // namespace cinn_like
