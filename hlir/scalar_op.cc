#include "hlir/scalar_op.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace cinn_like {
namespace {

using enum ScalarOp;

// Integer arithmetic wraps, and dividing by zero gives zero: no value makes a kernel trap.
constexpr uint64_t U(int64_t value) { return value; }

bool IsLess(int64_t a, int64_t b, DType type) { return IsSigned(type) ? a < b : U(a) < U(b); }

int64_t Quotient(int64_t a, int64_t b, DType type) {
  if (b == 0) return 0;
  if (!IsSigned(type)) return static_cast<int64_t>(U(a) / U(b));
  return b == -1 ? static_cast<int64_t>(-U(a)) : a / b;
}

int64_t Remainder(int64_t a, int64_t b, DType type) {
  return b == 0 ? 0 : static_cast<int64_t>(U(a) - U(Quotient(a, b, type)) * U(b));
}

int64_t Modulo(int64_t a, int64_t b, DType type) {
  const int64_t r = Remainder(a, b, type);
  return IsSigned(type) && r != 0 && (r < 0) != (b < 0) ? r + b : r;
}

double Modulo(double a, double b) {
  const double r = std::fmod(a, b);
  if (r == 0) return std::copysign(0.0, b);
  return (r < 0) != (b < 0) ? r + b : r;
}

// A negative power truncates toward zero.
int64_t Power(int64_t base, int64_t exponent, DType type) {
  if (IsLess(exponent, 0, type) && base != 1 && base != -1) return 0;
  uint64_t result = 1;
  for (uint64_t square = base, bits = exponent; bits != 0; bits >>= 1, square *= square) {
    if ((bits & 1) != 0) result *= square;
  }
  return static_cast<int64_t>(result);
}

int64_t ShiftRight(int64_t a, int64_t count, DType type) {
  if (IsSigned(type)) return a >> std::min<uint64_t>(count, 63);
  return U(count) < 64 ? static_cast<int64_t>(U(a) >> count) : 0;
}

// NaN wins, and -0.0 is less than 0.0.
double Maximum(double a, double b) {
  return std::isnan(a) || a > b || (a == b && std::signbit(b)) ? a : b;
}

// The sum of the products of four bytes of a, which are unsigned, with those of b, which are
// signed.
constexpr int64_t DotOfBytes(int64_t a, int64_t b) {
  int64_t sum = 0;
  for (int shift = 0; shift < 32; shift += 8)
    sum += (a >> shift & 0xff) * (((b >> shift & 0xff) ^ 0x80) - 0x80);
  return sum;
}

#define REAL(result)                                                                              \
  []([[maybe_unused]] double a, [[maybe_unused]] double b, [[maybe_unused]] double c) -> double { \
    return result;                                                                                \
  }
#define INT(result)                                                     \
  [](int64_t a, [[maybe_unused]] int64_t b, [[maybe_unused]] int64_t c, \
     [[maybe_unused]] DType t) { return static_cast<int64_t>(result); }

constexpr TypeRule kSame = TypeRule::kSame;
constexpr TypeRule kPredicate = TypeRule::kPredicate;

constexpr CudaSpelling AnyType(const char* spelling) { return {spelling, spelling, spelling}; }
constexpr CudaSpelling Real(const char* exact, const char* approximate = nullptr) {
  return {exact, nullptr, nullptr, approximate};
}

// clang-format off
constexpr auto kTable = std::to_array<ScalarOpInfo>({
  // op, name, arity, type rule, cost exact and approximate, references, CUDA
  {kCopy, "copy", 1, kSame, 0, 0, REAL(a), INT(a), AnyType("$0")},
  {kCast, "cast", 1, TypeRule::kCast, 1, 0, nullptr, nullptr, AnyType("convert<$T>($0)")},
  {kBitCast, "bit_cast", 1, TypeRule::kCast, 1, 0, nullptr, nullptr, {"from_bits<$T>(to_bits($0))", "from_bits<$T>(to_bits($0))"}},
  {kSelect, "select", 3, TypeRule::kSelect, 1, 0, nullptr, nullptr, AnyType("$0 ? $1 : $2")},

  {kNeg, "neg", 1, kSame, 1, 0, REAL(-a), INT(-U(a)), {"-$0", "wrap_neg($0)"}},
  {kAbs, "abs", 1, kSame, 1, 0, REAL(std::fabs(a)), INT(IsLess(a, 0, t) ? -U(a) : a), {"fabs($0)", "wrap_abs($0)"}},
  {kSign, "sign", 1, kSame, 3, 0, REAL(a > 0 ? 1 : a < 0 ? -1 : a), INT(IsLess(a, 0, t) ? -1 : a != 0), {"sign($0)", "sign($0)"}},
  {kNot, "not", 1, kSame, 1, 0, nullptr, INT(t == kBool ? a ^ 1 : ~a), {nullptr, "($T)~$0", "!$0"}},
  {kIsNan, "is_nan", 1, kPredicate, 1, 0, REAL(std::isnan(a)), nullptr, Real("(bool)isnan($0)")},
  {kFloor, "floor", 1, kSame, 4, 0, REAL(std::floor(a)), nullptr, Real("floor($0)")},
  {kCeil, "ceil", 1, kSame, 4, 0, REAL(std::ceil(a)), nullptr, Real("ceil($0)")},
  {kRound, "round", 1, kSame, 4, 0, REAL(std::nearbyint(a)), nullptr, Real("rint($0)")},

  {kSqrt, "sqrt", 1, kSame, 10, 4, REAL(std::sqrt(a)), nullptr, Real("sqrt($0)", "sqrt_approx($0)")},
  {kRsqrt, "rsqrt", 1, kSame, 6, 0, REAL(1 / std::sqrt(a)), nullptr, Real("rsqrt($0)")},
  {kExp, "exp", 1, kSame, 10, 6, REAL(std::exp(a)), nullptr, Real("exp($0)", "exp_approx($0)")},
  {kExpm1, "expm1", 1, kSame, 25, 0, REAL(std::expm1(a)), nullptr, Real("expm1($0)")},
  {kLog, "log", 1, kSame, 25, 0, REAL(std::log(a)), nullptr, Real("log($0)")},
  {kLog1p, "log1p", 1, kSame, 30, 0, REAL(std::log1p(a)), nullptr, Real("log1p($0)")},
  {kTanh, "tanh", 1, kSame, 18, 4, REAL(std::tanh(a)), nullptr, Real("tanh($0)", "tanh_approx($0)")},
  {kSigmoid, "sigmoid", 1, kSame, 20, 10, REAL(1 / (1 + std::exp(-a))), nullptr, Real("sigmoid($0)", "sigmoid_approx($0)")},
  {kErf, "erf", 1, kSame, 26, 13, REAL(std::erf(a)), nullptr, Real("erf($0)", "erf_approx($0)")},
  {kSin, "sin", 1, kSame, 30, 0, REAL(std::sin(a)), nullptr, Real("sin($0)")},
  {kCos, "cos", 1, kSame, 30, 0, REAL(std::cos(a)), nullptr, Real("cos($0)")},
  {kTan, "tan", 1, kSame, 40, 0, REAL(std::tan(a)), nullptr, Real("tan($0)")},
  {kAsin, "asin", 1, kSame, 25, 0, REAL(std::asin(a)), nullptr, Real("asin($0)")},
  {kAcos, "acos", 1, kSame, 25, 0, REAL(std::acos(a)), nullptr, Real("acos($0)")},
  {kAtan, "atan", 1, kSame, 25, 0, REAL(std::atan(a)), nullptr, Real("atan($0)")},
  {kSinh, "sinh", 1, kSame, 25, 0, REAL(std::sinh(a)), nullptr, Real("sinh($0)")},
  {kCosh, "cosh", 1, kSame, 20, 0, REAL(std::cosh(a)), nullptr, Real("cosh($0)")},
  {kAsinh, "asinh", 1, kSame, 50, 0, REAL(std::asinh(a)), nullptr, Real("asinh($0)")},
  {kAcosh, "acosh", 1, kSame, 45, 0, REAL(std::acosh(a)), nullptr, Real("acosh($0)")},
  {kAtanh, "atanh", 1, kSame, 40, 0, REAL(std::atanh(a)), nullptr, Real("atanh($0)")},

  {kAdd, "add", 2, kSame, 1, 0, REAL(a + b), INT(U(a) + U(b)), {"$0 + $1", "wrap_add($0, $1)"}},
  {kSub, "sub", 2, kSame, 1, 0, REAL(a - b), INT(U(a) - U(b)), {"$0 - $1", "wrap_sub($0, $1)"}},
  {kMul, "mul", 2, kSame, 1, 0, REAL(a * b), INT(U(a) * U(b)), {"$0 * $1", "wrap_mul($0, $1)"}},
  // Integer division truncates. `rem` takes the sign of the dividend, and `mod` of the divisor.
  {kDiv, "div", 2, kSame, 10, 3, REAL(a / b), INT(Quotient(a, b, t)), {"$0 / $1", "int_div($0, $1)", nullptr, "div_approx($0, $1)"}},
  {kRem, "rem", 2, kSame, 40, 0, REAL(std::fmod(a, b)), INT(Remainder(a, b, t)), {"fmod($0, $1)", "int_rem($0, $1)"}},
  {kMod, "mod", 2, kSame, 45, 0, REAL(Modulo(a, b)), INT(Modulo(a, b, t)), {"float_mod($0, $1)", "int_mod($0, $1)"}},
  {kPow, "pow", 2, kSame, 60, 0, REAL(std::pow(a, b)), INT(Power(a, b, t)), {"pow($0, $1)", "int_pow($0, $1)"}},
  {kMax, "max", 2, kSame, 1, 0, REAL(Maximum(a, b)), INT(IsLess(a, b, t) ? b : a), AnyType("maximum($0, $1)")},
  {kMin, "min", 2, kSame, 1, 0, REAL(-Maximum(-a, -b)), INT(IsLess(a, b, t) ? a : b), AnyType("minimum($0, $1)")},
  {kAnd, "and", 2, kSame, 1, 0, nullptr, INT(a & b), {nullptr, "($T)($0 & $1)", "$0 && $1"}},
  {kOr, "or", 2, kSame, 1, 0, nullptr, INT(a | b), {nullptr, "($T)($0 | $1)", "$0 || $1"}},
  {kXor, "xor", 2, kSame, 1, 0, nullptr, INT(a ^ b), {nullptr, "($T)($0 ^ $1)", "$0 != $1"}},
  // A count that is negative, or the type's width or more, shifts every bit out.
  {kShiftLeft, "shift_left", 2, kSame, 2, 0, nullptr, INT(U(b) < 64 ? U(a) << b : 0), {nullptr, "shift_left($0, $1)"}},
  {kShiftRight, "shift_right", 2, kSame, 2, 0, nullptr, INT(ShiftRight(a, b, t)), {nullptr, "shift_right($0, $1)"}},

  {kEqual, "equal", 2, kPredicate, 1, 0, REAL(a == b), INT(a == b), AnyType("$0 == $1")},
  {kNotEqual, "not_equal", 2, kPredicate, 1, 0, REAL(a != b), INT(a != b), AnyType("$0 != $1")},
  {kLess, "less", 2, kPredicate, 1, 0, REAL(a < b), INT(IsLess(a, b, t)), AnyType("$0 < $1")},
  {kLessEqual, "less_equal", 2, kPredicate, 1, 0, REAL(a <= b), INT(!IsLess(b, a, t)), AnyType("$0 <= $1")},

  {kFma, "fma", 3, kSame, 1, 0, REAL(std::fma(a, b, c)), nullptr, Real("fma($0, $1, $2)")},
  {kDotBytes, "dot_bytes", 3, kSame, 1, 0, nullptr, INT(DotOfBytes(a, b) + c), {nullptr, "dot_bytes($0, $1, $2)"}, true},
  {kNibble, "nibble", 2, kSame, 1, 0, nullptr, INT(a >> (4 * (b & 7)) & 15), {nullptr, "nibble($0, $1)"}, true},
});
// clang-format on

#undef REAL
#undef INT

constexpr bool RowsFollowTheEnum() {
  for (size_t i = 0; i < kTable.size(); ++i) {
    if (static_cast<size_t>(kTable[i].op) != i) return false;
  }
  return true;
}
static_assert(RowsFollowTheEnum());

}  // namespace

absl::Span<const ScalarOpInfo> ScalarOps() { return kTable; }

std::optional<ScalarOp> ParseScalarOp(absl::string_view name) {
  for (const ScalarOpInfo& info : kTable) {
    if (info.name == name) return info.op;
  }
  return std::nullopt;
}

}  // namespace cinn_like
