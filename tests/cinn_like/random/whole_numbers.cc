#include "tests/cinn_like/random/whole_numbers.h"

#include <glog/logging.h>

#include <algorithm>
#include <cmath>

namespace cinn_like::random {
namespace {

using enum ScalarOp;

Value Small(Value integer) { return Map(kRem, {integer, ScalarLike(integer, kSmall + 1)}); }

Value Clamped(Value x) { return Clamp(x, ScalarLike(x, -kSmall), ScalarLike(x, kSmall)); }

// How near to a whole number the op's result on small operands comes, once `offset` is added.
double Margin(const ScalarOpInfo& info, double offset) {
  double margin = 1;
  for (int a = -kSmall; a <= kSmall; ++a) {
    for (int b = -kSmall; b <= kSmall; ++b) {
      const double result = info.real(a, b, 0) + offset;
      if (std::abs(result) < kSmall + 1)
        margin = std::min(margin, std::abs(result - std::round(result)));
    }
  }
  return margin;
}

}  // namespace

double Limit(DType type) { return type == kF16 ? 60000 : 1 << 24; }

Bounded Settle(Value value, double bound) {
  if (!IsNarrowFloat(value.dtype()) || bound <= 256) return {value, bound};
  return {Cast(value, value.dtype()), bound * 1.01};
}

Bounded Tame(Bounded x) {
  return IsFloat(x.dtype()) ? Bounded{Cast(Small(Cast(x.value, kI32)), x.dtype())} : x;
}

Bounded AtMost(double bound, Bounded x) { return x.bound <= bound ? x : Tame(x); }

Bounded Convert(Bounded x, DType to) {
  if (x.dtype() == to) return x;
  if (IsInteger(x.dtype()) && IsFloat(to)) return {Cast(Small(x.value), to)};
  if (x.dtype() == kBool) return {Cast(x.value, to), 1};
  x = AtMost(Limit(to) / 1.01, x);
  return {Cast(x.value, to), x.bound <= 256 ? x.bound : x.bound * 1.01};
}

Bounded Snapped(ScalarOp op, const std::vector<Bounded>& operands) {
  double offset = 0;
  for (int step = 1; step < 32; ++step) {
    if (Margin(Info(op), step / 32.0) > Margin(Info(op), offset)) offset = step / 32.0;
  }
  // Two roundings to float16 move a result below 8 by 2^-8 at most. bfloat16 would need more.
  CHECK_GT(Margin(Info(op), offset), 0.01) << Info(op).name;
  const DType type = operands[0].dtype();
  std::vector<Value> small;
  for (const Bounded& operand : operands) {
    // A sum's zero may have either sign, and adding 0.0 settles it.
    small.push_back(Clamped(type == kBF16 ? Cast(operand.value, kF32) : operand.value) + 0.0);
  }
  const Value whole = Map(kFloor, {Map(op, small) + offset});
  return {type == kBF16 ? Cast(Clamped(whole), type) : Clamped(whole)};
}

}  // namespace cinn_like::random
