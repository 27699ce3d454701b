// The rules for floored division and remainder. They bring the index arithmetic of views to one
// form, in which a digit of x is (x / d) % m.
#include <algorithm>
#include <numeric>
#include <optional>

#include "hlir/expr.h"
#include "hlir/expr_bounds.h"
#include "hlir/expr_sizes.h"
#include "hlir/expr_table.h"

namespace cinn_like {
namespace {

// Two rules remove a nested division by enlarging the dividend. Along a chain of views that would
// compound until the dividend overflowed, so for indices they stop at these limits.
constexpr int64_t kMostScale = int64_t{1} << 16;
constexpr int64_t kMostMergedDivisor = int64_t{1} << 48;
constexpr double kMostUnwrapped = 0x1p30;

int64_t FloorDiv(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }
int64_t FloorMod(int64_t a, int64_t b) { return a % b + (a % b < 0 ? b : 0); }

// Splits x exactly at the largest factor of `divisor` that allows it.
std::optional<std::pair<Split, int64_t>> SplitAtFactor(Expr x, int64_t divisor) {
  Addends by_size(x.addends().begin(), x.addends().end());
  std::sort(by_size.begin(), by_size.end(), [](const Addend& a, const Addend& b) {
    return std::abs(a.coefficient) > std::abs(b.coefficient);
  });
  int64_t factor = divisor;
  for (const Addend& addend : by_size) {
    const int64_t next = std::gcd(factor, addend.coefficient);
    if (next == 1) break;
    if (next == factor) continue;
    factor = next;
    if (const Split split = SplitAt(x, factor); split.exact) return std::pair(split, factor);
  }
  return std::nullopt;
}

bool HasConstantDivisor(const Atom* atom, Atom::Kind kind) {
  return atom != nullptr && atom->kind == kind && atom->b.is_constant();
}

// x with each coefficient replaced by its remainder.
Expr ReduceCoefficients(Expr x, int64_t m) {
  Addends addends(x.addends().begin(), x.addends().end());
  for (Addend& addend : addends) addend.coefficient = FloorMod(addend.coefficient, m);
  return ExprTable::MakeSum(std::move(addends), FloorMod(x.constant_part(), m));
}

// For x = c*(y % k) + s, where m divides c*k: what equals c*y + s modulo m, if it is small enough.
std::optional<Expr> WithoutWrap(Expr x, Addend wrapped, int64_t m) {
  const auto [c, atom] = wrapped;
  const Expr unwrapped = x - c * Expr::Of(atom) + c * atom->a;
  if (!unwrapped.valid()) return std::nullopt;
  if (std::abs(c) == 1 || IsSize(x) || LargestPartialSum(unwrapped) <= kMostUnwrapped)
    return unwrapped;
  const Expr reduced = ReduceCoefficients(unwrapped, m);
  return LargestPartialSum(reduced) <= kMostUnwrapped ? std::optional(reduced) : std::nullopt;
}

Expr DivideByConstant(Expr dividend, Expr constant) {
  const int64_t d = constant.value();
  const auto [high, x, exact] = SplitAt(dividend, d);
  if (exact) return high;
  // (g*h + l) / (g*k) = h / k
  if (const auto found = SplitAtFactor(x, d)) return high + found->first.high / (d / found->second);
  // (y/a + s) / d = (y + a*s) / (a*d)
  for (const auto& [coefficient, atom] : x.addends()) {
    if (coefficient != 1 || !HasConstantDivisor(atom, Atom::kDiv)) continue;
    const Expr s = x - Expr::Of(atom);
    const int64_t most = s.is_constant() ? kMostMergedDivisor / d : kMostScale;
    if (atom->b.value() > most && !IsSize(x)) continue;
    const Expr merged = (atom->a + atom->b * s) / (atom->b * d);
    if (merged.valid()) return high + merged;
  }
  if (const auto nested = DivideNested(x, d)) return high + *nested;
  const int64_t divisor = x.divisor() % d == 0 ? x.divisor() / d : 1;
  return high + ExprTable::MakeAtom({.kind = Atom::kDiv,
                                     .a = x,
                                     .b = d,
                                     .range = DivideRange(x.range(), d),
                                     .divisor = divisor});
}

Expr RemainderByConstant(Expr dividend, Expr constant) {
  const int64_t m = constant.value();
  const auto [high, x, exact] = SplitAt(dividend, m);
  if (exact) return x;
  if (x.divisor() % m == 0) return 0;
  // (g*h + l) % (g*k) = g*(h % k) + l
  if (const auto found = SplitAtFactor(x, m)) {
    const auto& [split, g] = *found;
    return g * (split.high % (m / g)) + split.low;
  }
  // (c*(y % k) + s) % m = (c*y + s) % m, where m divides c*k
  for (const auto& [coefficient, atom] : x.addends()) {
    if (!HasConstantDivisor(atom, Atom::kMod) || atom->b * coefficient % m != 0) continue;
    if (const auto unwrapped = WithoutWrap(x, {coefficient, atom}, m)) return *unwrapped % m;
  }
  if (const auto nested = RemainderNested(x, m)) return *nested;
  return ExprTable::MakeAtom(
      {.kind = Atom::kMod, .a = x, .b = m, .range = {0, m - 1}, .quotient = x / m});
}

bool Contains(Expr sum, Addend addend) {
  return std::find(sum.addends().begin(), sum.addends().end(), addend) != sum.addends().end();
}

// `sum` less the addends of `part`, if it has them all.
std::optional<Expr> Without(Expr sum, Expr part) {
  Addends others;
  for (const Addend& addend : sum.addends()) {
    if (!Contains(part, addend)) others.push_back(addend);
  }
  if (others.size() + part.addends().size() != sum.addends().size()) return std::nullopt;
  return ExprTable::MakeSum(std::move(others), sum.constant_part());
}

// Joins the addend c*(x%m) of `sum` with c*m*high, if that is there too and is the next digit of x.
std::optional<Expr> JoinDigits(Expr sum, Addend addend, const Atom* low, const Atom* high) {
  const Expr x = low->a;
  const Expr m = low->b;
  const Atom* quotient = low->quotient.atom();
  const bool wraps = high->kind == Atom::kMod && Contains(high->a, {1, quotient});
  if (high != quotient && !wraps) return std::nullopt;
  const Expr c = *DivideAddends(addend, {1, low});
  std::optional<Expr> rest = Without(sum, c * Expr::Of(low));
  if (rest) rest = Without(*rest, c * m * Expr::Of(high));
  if (!rest) return std::nullopt;
  // x%m + m*(x/m) = x
  // x%m + m*((x/m + s) % n) = (x + m*s) % (m*n)
  const Expr whole = wraps ? (x + m * (high->a - Expr::Of(quotient))) % (m * high->b) : x;
  if (!whole.valid()) return std::nullopt;
  return RecombineDigits(*rest) + whole * c;
}

bool CanDivide(Expr a, Expr b) { return a.valid() && b.valid() && b.range().max > 0; }

}  // namespace

Range DivideRange(Range range, int64_t divisor) {
  const Range unbounded;
  return {range.min == unbounded.min ? range.min : FloorDiv(range.min, divisor),
          range.max == unbounded.max ? range.max : FloorDiv(range.max, divisor)};
}

Split SplitAt(Expr x, int64_t radix) {
  Addends high;
  Addends low;
  for (const auto& [coefficient, atom] : x.addends()) {
    if (coefficient % radix == 0) {
      high.push_back({coefficient / radix, atom});
    } else {
      low.push_back({coefficient, atom});
    }
  }
  Split split{ExprTable::MakeSum(std::move(high), FloorDiv(x.constant_part(), radix)),
              ExprTable::MakeSum(std::move(low), FloorMod(x.constant_part(), radix)), false};
  const Range carry = DivideRange(split.low.range(), radix);
  if (carry.min != carry.max) return split;
  return {split.high + carry.min, split.low - Expr(carry.min) * radix, true};
}

std::optional<Expr> DivideNested(Expr x, Expr d) {
  const Atom* inner = x.atom();
  if (inner == nullptr) return std::nullopt;
  // (y / a) / d = y / (a*d)
  if (inner->kind == Atom::kDiv && (inner->b * d).valid()) return inner->a / (inner->b * d);
  // (y % (d*k)) / d = (y / d) % k
  if (inner->kind == Atom::kMod && inner->b % d == 0) return (inner->a / d) % (inner->b / d);
  return std::nullopt;
}

// (y % (m*k)) % m = y % m
std::optional<Expr> RemainderNested(Expr x, Expr m) {
  const Atom* inner = x.atom();
  if (inner == nullptr || inner->kind != Atom::kMod || inner->b % m != 0) return std::nullopt;
  return inner->a % m;
}

Expr operator/(Expr a, Expr b) {
  if (b == 1) return a;
  if (a.is_constant() && b.is_constant() && b.constant_part() > 0)
    return FloorDiv(a.constant_part(), b.constant_part());
  if (!CanDivide(a, b)) return Expr::Invalid();
  return b.is_constant() ? Remembered<DivideByConstant>(a, b) : Remembered<DivideByOpen>(a, b);
}

Expr operator%(Expr a, Expr b) {
  if (a.is_constant() && b.is_constant() && b.constant_part() > 0)
    return FloorMod(a.constant_part(), b.constant_part());
  if (!CanDivide(a, b)) return Expr::Invalid();
  if (b == 1) return 0;
  return b.is_constant() ? Remembered<RemainderByConstant>(a, b)
                         : Remembered<RemainderByOpen>(a, b);
}

Expr RecombineDigits(Expr sum) {
  for (const Addend& addend : sum.addends()) {
    for (const Atom* low : FactorsOf(addend.atom)) {
      const Atom* quotient = low->quotient.atom();
      if (quotient == nullptr || quotient->kind != Atom::kDiv) continue;
      for (const Addend& other : sum.addends()) {
        for (const Atom* high : FactorsOf(other.atom)) {
          if (const auto joined = JoinDigits(sum, addend, low, high)) return *joined;
        }
      }
    }
  }
  return sum;
}

}  // namespace cinn_like
