#include "hlir/readers/restrictions.h"

#include <algorithm>
#include <optional>

namespace cinn_like {
namespace {

using Replacement = Restriction::value_type;

// Each guess costs one more reading of the model.
constexpr size_t kMostGuesses = 24;
constexpr size_t kMostReplacements = 256;
// A model that tells sizes apart at or below this does so to treat tiny ones specially.
constexpr int64_t kTinyExtent = 2;

void AddOnce(const Replacement& replacement, Restriction& list) {
  if (list.size() < kMostReplacements && std::ranges::find(list, replacement) == list.end())
    list.push_back(replacement);
}

// The two ranges of a symbol in which `difference` keeps its sign, the likelier first.
Restriction RangesThatDecide(Expr difference) {
  if (difference.addends().size() != 1) return {};
  const auto [coefficient, symbol] = difference.addends()[0];
  const Expr root =
      coefficient > 0 ? -Expr(difference.constant_part()) : difference.constant_part();
  const Expr step = coefficient > 0 ? coefficient : -Expr(coefficient);
  if (symbol->kind != Atom::kSymbol || !CeilDiv(root, step).valid()) return {};
  const Range below{symbol->range.min, std::min((root / step).value(), symbol->range.max)};
  const Range above{std::max(CeilDiv(root, step).value(), symbol->range.min), symbol->range.max};
  Restriction ranges;
  for (const Range& range : {below, above}) {
    // One size alone is no range, and would hide a model's mistake.
    if (range.min >= range.max || range == symbol->range) continue;
    ranges.emplace_back(Expr::Of(symbol),
                        Expr::Symbol(symbol->name, range, symbol->divisor, symbol->hint));
  }
  if (below.max <= kTinyExtent) std::ranges::reverse(ranges);
  return ranges;
}

// Adds the ranges that would resolve each minimum and maximum in `extent`.
void FindRanges(Expr extent, Restriction& all, Restriction& likely) {
  for (const auto& [coefficient, atom] : extent.addends()) {
    if (atom->kind == Atom::kSymbol) continue;
    FindRanges(atom->a, all, likely);
    FindRanges(atom->b, all, likely);
    if (atom->kind != Atom::kMin && atom->kind != Atom::kMax) continue;
    const Restriction ranges = RangesThatDecide(atom->a - atom->b);
    for (const Replacement& range : ranges) AddOnce(range, all);
    if (!ranges.empty()) AddOnce(ranges[0], likely);
  }
}

// A size of 1 is left out, since it would make anything broadcast.
std::optional<Replacement> Equate(Expr a, Expr b) {
  for (const auto& [symbol, other] : {std::pair(b, a), std::pair(a, b)}) {
    if (symbol.atom() != nullptr && symbol.atom()->kind == Atom::kSymbol && other.valid() &&
        !other.DependsOn(symbol) && !ProvablyAtMost(other, 1) &&
        other.range().min >= symbol.range().min && other.divisor() % symbol.divisor() == 0 &&
        (other.range().max <= symbol.range().max || symbol.range().max >= kMaxElements)) {
      return Replacement(symbol, other);
    }
  }
  return std::nullopt;
}

// Adds the equalities between extents of `a` and `b`. Those that broadcasting needs are likely.
void FindEqualities(const Shape& a, const Shape& b, Restriction& all, Restriction& likely) {
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j < b.size(); ++j) {
      const std::optional<Replacement> equality = Equate(a[i], b[j]);
      if (equality) AddOnce(*equality, a.size() - i == b.size() - j ? likely : all);
    }
  }
}

}  // namespace

Expr Restricted(Expr extent, const Restriction& restriction) {
  for (const Replacement& replacement : restriction) extent = Substitution({replacement})(extent);
  return extent;
}

Restriction MultiplesInsteadOf(const Replacement& replacement) {
  const auto& [symbol, size] = replacement;
  const Atom& old = *symbol.atom();
  Restriction multiples;
  for (int64_t parts = kMostGuesses; size.is_constant() && parts > 0; --parts) {
    const int64_t divisor = size.value() / parts;
    if (divisor * parts != size.value() || divisor <= old.divisor || divisor % old.divisor != 0)
      continue;
    multiples.emplace_back(
        symbol, Expr::Symbol(old.name, old.range, divisor, old.hint / divisor * divisor));
  }
  return multiples;
}

std::vector<Restriction> GuessRestrictions(const std::vector<Shape>& shapes) {
  Restriction ranges;
  Restriction likely;
  Restriction others;
  for (const Shape& shape : shapes) {
    for (Expr extent : shape) FindRanges(extent, ranges, likely);
  }
  for (size_t i = 0; i < shapes.size() && i < kMostGuesses; ++i) {
    for (size_t j = 0; j < i; ++j) FindEqualities(shapes[j], shapes[i], others, likely);
  }
  for (const Replacement& replacement : likely) AddOnce(replacement, ranges);
  std::vector<Restriction> guesses;
  for (const Replacement& replacement : ranges) guesses.push_back({replacement});
  if (likely.size() > 1) guesses.push_back(likely);
  for (const Replacement& replacement : others) guesses.push_back({replacement});
  guesses.resize(std::min(guesses.size(), kMostGuesses));
  return guesses;
}

}  // namespace cinn_like
