#include "tests/cinn_like/random/steps.h"

namespace cinn_like::random {
namespace {

// Whole numbers within kSmall of zero, which every type here holds.
Value InSteps(Bounded x, DType type) {
  const Value small = Tame(Convert(x, kF32)).value;
  return Cast(IsUnsigned(type) ? Abs(small) : small, type);
}

// With a zero point and a scale, each for the whole, for each row, or for each block of a row.
Value Dequantized(Sketch& s, Value steps, int constant_one_in) {
  const auto spread = [&](DType type, int64_t low) {
    Shape shape = steps.shape();
    const Expr k = shape.back();
    const int64_t block = s.OneIn(3) && ProvablyDivisible(k, 16) ? 16 : 0;
    shape.back() = block > 0 ? k / block : 1;
    const Value each = Cast(
        s.Feed(type, s.OneIn(3) && block == 0 ? Shape() : shape, low, 2, constant_one_in), kF32);
    return block > 0 ? Repeated(each, steps.rank() - 1, block) : each;
  };
  Value x = Cast(steps, kF32);
  if (IsInteger(steps.dtype()) && s.OneIn(2)) x = x - spread(steps.dtype(), 0);
  return s.OneIn(4) ? x : x * spread(kF32, 1);
}

}  // namespace

Bounded ThroughStorage(Sketch& s, Bounded x) {
  const auto type = s.OneOf<DType>({kI4, kU4, kE4M3, kE5M2, kI8});
  Value stored = InSteps(x, type);
  if (stored.rank() >= 2 && s.OneIn(2)) stored = SwapLastAxes(stored);
  if (type == kI8 && stored.rank() > 0 && ProvablyDivisible(stored.shape().back(), 4))
    return {s.builder.Add(op::Words{}, {stored})};
  if (s.OneIn(2))
    stored =
        Select(s.Partner(stored, kBool).value, stored, s.Feed(type, stored.shape(), 0, kSmall));
  if (s.OneIn(3)) s.builder.Output(absl::StrCat("stored", stored.id()), stored);
  return {Cast(stored, s.AnyType())};
}

Bounded MultiplyQuantised(Sketch& s, Bounded x) {
  const Shape shape = x.value.shape();
  if (shape.size() < 2 || s.Count(shape) == 0 || s.Count(shape) > 30000 ||
      s.Count(shape) > 300 * s.Most(shape.back()))
    return x;
  const bool floats = s.OneIn(3);
  const auto any_type = [&] {
    return floats ? s.OneOf<DType>({kE4M3, kE4M3, kE5M2})
                  : s.OneOf<DType>({kI8, kI8, kU8, kI4, kU4});
  };
  const DType type = any_type();
  const Shape matrix = {AnySide(s, 128), shape.back()};
  const int constant_one_in = s.OneOf<int>({1, 1, 12});
  const Value weights =
      s.Feed(type, matrix, IsUnsigned(type) ? 0 : -kSmall, kSmall, constant_one_in);
  const Value left =
      s.OneIn(4) ? Tame(Convert(x, kF32)).value : Dequantized(s, InSteps(x, any_type()), 4);
  return {MatMul(left, SwapLastAxes(Dequantized(s, weights, constant_one_in))),
          256.0 * static_cast<double>(s.Most(shape.back()))};
}

}  // namespace cinn_like::random
