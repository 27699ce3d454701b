#include "hlir/readers/onnx/symbolic_number.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "hlir/extent_limits.h"
#include "hlir/readers/onnx/size_arithmetic.h"

namespace cinn_like {
namespace {

using enum ScalarOp;
using Result = std::optional<SymbolicNumber>;

// Finer fractions would round in float32, and then differ from exact arithmetic.
constexpr int64_t kLargestDenominator = 1 << 10;

Result Fraction(Expr numerator, int64_t denominator = 1) {
  if (!CheckExtent(numerator).ok()) return std::nullopt;
  const int64_t common = std::gcd(numerator.divisor(), denominator);
  if (denominator / common > kLargestDenominator) return std::nullopt;
  return SymbolicNumber{WithHalvesJoined(numerator / common), denominator / common};
}

Expr EqualAsNumber(Expr a, Expr b) { return 1 - LessAsNumber(a, b) - LessAsNumber(b, a); }

// Rounds towards zero, as integer ops do. `b` is positive.
Expr Truncated(Expr a, Expr b) {
  return ProvablyDivisible(a, b) ? a / b : SizeQuotient(Max(a, 0), b) - SizeQuotient(Max(-a, 0), b);
}

bool CanDivideBy(Expr b) { return b != 0 && ProvablyAtMost(0, b); }

Result Convert(SymbolicNumber x, DType to) {
  if (to == kBool) return Fraction(1 - EqualAsNumber(x.numerator, 0));
  if (IsStorageType(to)) return std::nullopt;
  if (IsFloat(to)) return IsNarrowFloat(to) ? std::nullopt : Result(x);
  return Fraction(Truncated(x.numerator, x.denominator));
}

Result FoldUnary(ScalarOp op, DType type, SymbolicNumber x) {
  const Expr n = x.numerator;
  const int64_t d = x.denominator;
  switch (op) {
    case kCopy:
      return x;
    case kCast:
      return Convert(x, type);
    case kNeg:
      return Fraction(-n, d);
    case kAbs:
      return Fraction(Max(n, -n), d);
    case kFloor:
      return Fraction(SizeQuotient(n, d));
    case kCeil:
      return Fraction(SizeQuotient(n + d - 1, d));
    case kNot:
      return Fraction(type == kBool ? 1 - n : -1 - n);
    default:
      return std::nullopt;
  }
}

// `a` and `b` are numerators over `d`.
Result Binary(ScalarOp op, DType type, Expr a, Expr b, int64_t d) {
  switch (op) {
    case kAdd:
      return Fraction(a + b, d);
    case kSub:
      return Fraction(a - b, d);
    case kMul:
      return Fraction(a * b, d * d);
    case kDiv:
      if (!CanDivideBy(b)) return std::nullopt;
      if (!IsFloat(type)) return Fraction(Truncated(a, b));
      if (b.is_constant()) return Fraction(a, b.value());
      return ProvablyDivisible(a, b) ? Fraction(a / b) : std::nullopt;
    case kMod:
      return CanDivideBy(b) ? Fraction(SizeRemainder(a, b), d) : std::nullopt;
    case kRem:
      return CanDivideBy(b) ? Fraction(a - Truncated(a, b) * b, d) : std::nullopt;
    case kMax:
      return Fraction(Max(a, b), d);
    case kMin:
      return Fraction(Min(a, b), d);
    case kAnd:
      return type == kBool ? Fraction(Min(a, b)) : std::nullopt;
    case kOr:
      return type == kBool ? Fraction(Max(a, b)) : std::nullopt;
    case kEqual:
      return Fraction(EqualAsNumber(a, b));
    case kNotEqual:
      return Fraction(1 - EqualAsNumber(a, b));
    case kLess:
      return Fraction(LessAsNumber(a, b));
    case kLessEqual:
      return Fraction(1 - LessAsNumber(b, a));
    default:
      return std::nullopt;
  }
}

// For operands of which one has a scale.
Result FoldScaled(ScalarOp op, DType type, absl::Span<const SymbolicNumber> operands) {
  const SymbolicNumber& x = operands[0].scale != 1 ? operands[0] : operands.back();
  if (op == kCopy || (op == kCast && type == kF32)) return x;
  if ((op == kFloor || (op == kCast && IsInteger(type))) && ProvablyAtMost(0, x.numerator))
    return Fraction(ScaledSize(x.numerator, x.scale));
  const SymbolicNumber& other = &x == operands.data() ? operands.back() : operands[0];
  if (op != kMul || x.numerator != 1 || !other.is_whole()) return std::nullopt;
  return SymbolicNumber{other.numerator, 1, x.scale};
}

}  // namespace

Result SymbolicNumber::From(Scalar value) {
  if (!IsFloat(value.type())) return SymbolicNumber{value.ToInt()};
  const double scaled = value.ToDouble() * kLargestDenominator;
  if (!(std::abs(scaled) < 0x1p62)) return std::nullopt;
  if (scaled == std::floor(scaled))
    return Fraction(static_cast<int64_t>(scaled), kLargestDenominator);
  if (value.type() != kF32 || scaled < 0) return std::nullopt;
  return SymbolicNumber{1, 1, static_cast<float>(value.ToDouble())};
}

Scalar SymbolicNumber::ToScalar(DType type) const {
  if (is_whole()) return Scalar::FromInt(type, numerator.value());
  return Scalar::FromDouble(
      type, static_cast<double>(numerator.value()) * scale / static_cast<double>(denominator));
}

Expr LessAsNumber(Expr a, Expr b) {
  if (ProvablyLess(a, b)) return 1;
  return ProvablyAtMost(b, a) ? 0 : Min(Max(b - a, 0), 1);
}

Result ApplySymbolically(ScalarOp op, DType type, absl::Span<const SymbolicNumber> operands) {
  // Arithmetic in these types wraps or rounds at sizes that do occur.
  if (type != kBool && (SizeOf(type) < 4 || IsUnsigned(type))) return std::nullopt;
  if (std::ranges::any_of(operands, [](const SymbolicNumber& x) { return x.scale != 1; }))
    return FoldScaled(op, type, operands);
  if (operands.size() == 1) return FoldUnary(op, type, operands[0]);
  const SymbolicNumber x = operands[operands.size() - 2];
  const SymbolicNumber y = operands.back();
  const int64_t denominator = std::lcm(x.denominator, y.denominator);
  const Expr a = x.numerator * (denominator / x.denominator);
  const Expr b = y.numerator * (denominator / y.denominator);
  if (!a.valid() || !b.valid()) return std::nullopt;
  if (op != kSelect) return Binary(op, type, a, b, denominator);
  const Expr condition = operands[0].numerator;
  return Fraction(condition * a + (1 - condition) * b, denominator);
}

}  // namespace cinn_like
