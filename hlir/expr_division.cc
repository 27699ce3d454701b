// The rules for floored division and remainder. They bring the index arithmetic of views to one
// form, in which a digit of x is (x / d) % m.
#include <algorithm>
#include <numeric>
#include <optional>

#include "hlir/expr.h"
#include "hlir/expr_table.h"

namespace cinn_like {
namespace {

int64_t FloorDiv(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }
int64_t FloorMod(int64_t a, int64_t b) { return a % b + (a % b < 0 ? b : 0); }

Range DivideRange(Range range, int64_t divisor) {
  const Range unbounded;
  return {range.min == unbounded.min ? range.min : FloorDiv(range.min, divisor),
          range.max == unbounded.max ? range.max : FloorDiv(range.max, divisor)};
}

// x == high * radix + low.
struct Split {
  Expr high, low;
  // `low` is provably in [0, radix).
  bool exact;
};

// Moves to `high` every part of x that is plainly a multiple of `radix`.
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

Expr DivideByConstant(Expr dividend, int64_t d) {
  const auto [high, x, exact] = SplitAt(dividend, d);
  if (exact) return high;
  // (g*h + l) / (g*k) = h / k
  if (const auto found = SplitAtFactor(x, d)) return high + found->first.high / (d / found->second);
  // (y/a + s) / d = (y + a*s) / (a*d)
  for (const auto& [coefficient, atom] : x.addends()) {
    if (coefficient != 1 || !HasConstantDivisor(atom, Atom::kDiv)) continue;
    const Expr merged = (atom->a + atom->b * (x - Expr::Of(atom))) / (atom->b * d);
    if (merged.valid()) return high + merged;
  }
  // (y % (d*k)) / d = (y / d) % k
  if (const Atom* mod = x.atom(); HasConstantDivisor(mod, Atom::kMod) && mod->b.value() % d == 0) {
    return high + (mod->a / d) % (mod->b / d);
  }
  const int64_t divisor = x.divisor() % d == 0 ? x.divisor() / d : 1;
  return high + ExprTable::MakeAtom({.kind = Atom::kDiv,
                                     .a = x,
                                     .b = d,
                                     .range = DivideRange(x.range(), d),
                                     .divisor = divisor});
}

Expr RemainderByConstant(Expr dividend, int64_t m) {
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
    const Expr unwrapped = x - coefficient * Expr::Of(atom) + coefficient * atom->a;
    if (unwrapped.valid()) return unwrapped % m;
  }
  return ExprTable::MakeAtom(
      {.kind = Atom::kMod, .a = x, .b = m, .range = {0, m - 1}, .quotient = x / m});
}

// a / b where one divides the other as a product, as in 6*n*m / (2*n).
std::optional<Expr> DivideAddends(Addend a, Addend b) {
  if (a.coefficient % b.coefficient != 0) return std::nullopt;
  auto factors = FactorsOf(a.atom);
  for (const Atom* factor : FactorsOf(b.atom)) {
    const auto* found = std::find(factors.begin(), factors.end(), factor);
    if (found == factors.end()) return std::nullopt;
    factors.erase(found);
  }
  Expr quotient = a.coefficient / b.coefficient;
  for (const Atom* factor : factors) quotient = quotient * Expr::Of(factor);
  return quotient;
}

// One step of long division, kept only if it leaves less to divide.
Split SplitAtSymbolic(Expr x, Expr radix) {
  const Addend leading = *std::max_element(
      radix.addends().begin(), radix.addends().end(),
      [](Addend a, Addend b) { return FactorsOf(a.atom).size() < FactorsOf(b.atom).size(); });
  Expr high = 0;
  for (const Addend& addend : x.addends()) high = high + DivideAddends(addend, leading).value_or(0);
  const Expr low = x - high * radix;
  const bool exact = low == 0 || (low.range().min >= 0 && ProvablyLess(low, radix));
  const bool simpler = low.valid() && low.addends().size() < x.addends().size();
  return exact || simpler ? Split{high, low, exact} : Split{0, x, false};
}

bool CanDivide(Expr a, Expr b) { return a.valid() && b.valid() && b.range().max > 0; }

}  // namespace

Expr operator/(Expr a, Expr b) {
  if (!CanDivide(a, b)) return Expr::Invalid();
  if (b == 1) return a;
  if (b.is_constant()) {
    return a.is_constant() ? FloorDiv(a.value(), b.value()) : DivideByConstant(a, b.value());
  }
  const auto [high, x, exact] = SplitAtSymbolic(a, b);
  if (exact) return high;
  const Range range{std::min<int64_t>(x.range().min, 0), std::max<int64_t>(x.range().max, 0)};
  return high + ExprTable::MakeAtom({.kind = Atom::kDiv, .a = x, .b = b, .range = range});
}

Expr operator%(Expr a, Expr b) {
  if (!CanDivide(a, b)) return Expr::Invalid();
  if (b == 1) return 0;
  if (b.is_constant()) {
    return a.is_constant() ? FloorMod(a.value(), b.value()) : RemainderByConstant(a, b.value());
  }
  const auto [high, x, exact] = SplitAtSymbolic(a, b);
  if (exact) return x;
  return ExprTable::MakeAtom({.kind = Atom::kMod,
                              .a = x,
                              .b = b,
                              .range = {0, AddRanges(b.range(), {-1, -1}).max},
                              .quotient = x / b});
}

Expr RecombineDigits(Expr sum) {
  for (const auto& [c, low] : sum.addends()) {
    if (!HasConstantDivisor(low, Atom::kMod)) continue;
    const Atom* quotient = low->quotient.atom();
    if (!HasConstantDivisor(quotient, Atom::kDiv)) continue;
    for (const auto& [coefficient, high] : sum.addends()) {
      if (low->b * c != coefficient) continue;
      Expr whole = Expr::Invalid();
      if (high == quotient) {
        // x%m + m*(x/m) = x
        whole = low->a;
      } else if (HasConstantDivisor(high, Atom::kMod) &&
                 std::count(high->a.addends().begin(), high->a.addends().end(),
                            Addend{1, quotient})) {
        // x%m + m*((x/m + s) % n) = (x + m*s) % (m*n)
        whole = (low->a + low->b * (high->a - low->quotient)) % (low->b * high->b);
      }
      if (!whole.valid()) continue;
      Addends others;
      for (const Addend& addend : sum.addends()) {
        if (addend.atom != low && addend.atom != high) others.push_back(addend);
      }
      return RecombineDigits(ExprTable::MakeSum(std::move(others), sum.constant_part())) +
             whole * c;
    }
  }
  return sum;
}

}  // namespace cinn_like
