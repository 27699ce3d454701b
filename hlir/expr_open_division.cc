// The rules for a divisor that is not constant. They bring a digit to the same form as those for
// constants do, and may take the divisor to be positive.
#include <algorithm>
#include <numeric>
#include <optional>
#include <vector>

#include "hlir/expr_sizes.h"
#include "hlir/expr_table.h"

namespace cinn_like {
namespace {

// Long division need not end, since any addend of the highest degree may lead.
constexpr int kMostDivisionSteps = 6;

size_t Degree(const Addend& addend) { return FactorsOf(addend.atom).size(); }

Split DivideLong(Expr x, Expr radix, Addend leading) {
  Split split{0, x, false};
  for (int step = 0; step < kMostDivisionSteps; ++step) {
    Expr more = 0;
    for (const Addend& addend : split.low.addends())
      more = more + DivideAddends(addend, leading).value_or(0);
    if (more == 0) break;
    split = {split.high + more, split.low - more * radix, false};
  }
  const Expr low = split.low;
  if (!low.valid() || !split.high.valid()) return {0, x, false};
  // A positive radix is at least what divides it.
  const int64_t least = radix.divisor();
  if (low.range().max < 0 && (low.range().min >= -least || ProvablyAtMost(-radix, low)))
    return {split.high - 1, low + radix, true};
  split.exact = ProvablyAtMost(0, low) && (low.range().max < least || ProvablyLess(low, radix));
  return split;
}

// Moves to `high` the multiples of `radix`, if that is exact or leaves less to divide.
Split SplitAtOpen(Expr x, Expr radix) {
  size_t degree = 0;
  for (const Addend& addend : radix.addends()) degree = std::max(degree, Degree(addend));
  Split best{0, x, false};
  for (const Addend& leading : radix.addends()) {
    if (Degree(leading) < degree) continue;
    const Split split = DivideLong(x, radix, leading);
    if (split.exact) return split;
    if (split.low.addends().size() < best.low.addends().size()) best = split;
  }
  return best;
}

Split SplitAtAny(Expr x, Expr radix) {
  return radix.is_constant() ? SplitAt(x, radix.value()) : SplitAtOpen(x, radix);
}

// The greatest product that divides every addend of both.
Expr CommonFactor(Expr a, Expr b) {
  // Through divisor(), since std::gcd cannot take the lowest int64.
  int64_t coefficient =
      std::gcd(Expr(a.constant_part()).divisor(), Expr(b.constant_part()).divisor());
  std::optional<absl::InlinedVector<const Atom*, 4>> shared;
  if (coefficient != 0) shared.emplace();
  for (Expr sum : {a, b}) {
    for (const Addend& addend : sum.addends()) {
      coefficient = std::gcd(coefficient, addend.coefficient);
      auto others = FactorsOf(addend.atom);
      absl::InlinedVector<const Atom*, 4> kept;
      for (const Atom* factor : shared.value_or(others)) {
        const auto* found = std::find(others.begin(), others.end(), factor);
        if (found == others.end()) continue;
        others.erase(found);
        kept.push_back(factor);
      }
      shared = kept;
    }
  }
  Expr common = coefficient;
  for (const Atom* factor : *shared) common = common * Expr::Of(factor);
  return common;
}

// x == high * factor + low exactly, and the divisor is factor * cofactor.
struct FactorSplit {
  Split split;
  Expr factor, cofactor;
};

// A digit of x begins at its scale and ends at that times its size, so those are the places to try.
std::optional<FactorSplit> SplitAtFactorOf(Expr x, Expr divisor) {
  std::vector<Expr> places = {CommonFactor(divisor, divisor)};
  for (const auto& [size, rest] : CollectScales(x)) {
    places.push_back(CommonFactor(size, divisor));
    if (rest.is_constant()) continue;
    places.push_back(size);
    places.push_back(size * (UpperBound(rest) + 1));
  }
  places.push_back(divisor.divisor());
  for (auto place = places.begin(); place != places.end(); ++place) {
    const Expr factor = *place;
    if (factor == 1 || factor == divisor || !factor.valid() || factor.range().min < 0 ||
        factor == 0 || std::find(places.begin(), place, factor) != place) {
      continue;
    }
    const Split cofactor = SplitAtAny(divisor, factor);
    if (!cofactor.exact || cofactor.low != 0) continue;
    if (const Split split = SplitAtAny(x, factor); split.exact)
      return FactorSplit{split, factor, cofactor.high};
  }
  return std::nullopt;
}

Range QuotientRange(Expr x, Expr d) {
  const Range widest = DivideRange(x.range(), std::max(d.range().min, d.divisor()));
  Range range{std::min<int64_t>(widest.min, 0), std::max<int64_t>(widest.max, -1)};
  if (const Expr most = UpperBound(x); most != x && IsSize(most)) {
    range.max = std::clamp((most / d).range().max, range.min, range.max);
  }
  return range;
}

}  // namespace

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

Expr DivideByOpen(Expr dividend, Expr d) {
  const auto [high, x, exact] = SplitAtOpen(dividend, d);
  if (exact) return high;
  // (g*h + l) / (g*k) = h / k
  if (const auto found = SplitAtFactorOf(x, d)) return high + found->split.high / found->cofactor;
  if (const auto nested = DivideNested(x, d)) return high + *nested;
  return high +
         ExprTable::MakeAtom({.kind = Atom::kDiv, .a = x, .b = d, .range = QuotientRange(x, d)});
}

Expr RemainderByOpen(Expr dividend, Expr m) {
  const auto [high, x, exact] = SplitAtOpen(dividend, m);
  if (exact) return x;
  // (g*h + l) % (g*k) = g*(h % k) + l
  if (const auto found = SplitAtFactorOf(x, m))
    return found->factor * (found->split.high % found->cofactor) + found->split.low;
  if (const auto nested = RemainderNested(x, m)) return *nested;
  return ExprTable::MakeAtom({.kind = Atom::kMod,
                              .a = x,
                              .b = m,
                              .range = {0, AddRanges(m.range(), {-1, -1}).max},
                              .quotient = x / m});
}

}  // namespace cinn_like
