#include "hlir/expr_sizes.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "hlir/expr_table.h"

namespace cinn_like {
namespace {

template <typename Predicate>
bool AnySymbol(const Atom* atom, const Predicate& holds) {
  if (atom->kind == Atom::kSymbol) return holds(atom);
  return std::any_of(atom->symbols.begin(), atom->symbols.end(), holds);
}

}  // namespace

bool IsSize(const Atom* atom) {
  return !AnySymbol(atom, [](const Atom* symbol) { return IsIndex(*symbol); });
}

bool IsSize(Expr expr) {
  return std::all_of(expr.addends().begin(), expr.addends().end(),
                     [](const Addend& addend) { return IsSize(addend.atom); });
}

bool HasOpenSize(Expr expr) {
  const auto is_open = [](const Atom* symbol) {
    return !IsIndex(*symbol) || HasOpenSize(symbol->b);
  };
  return std::any_of(expr.addends().begin(), expr.addends().end(),
                     [&](const Addend& addend) { return AnySymbol(addend.atom, is_open); });
}

std::vector<const Atom*> SymbolsOf(Expr expr) {
  std::vector<const Atom*> symbols;
  for (const auto& [coefficient, atom] : expr.addends()) {
    if (atom->kind == Atom::kSymbol) symbols.push_back(atom);
    symbols.insert(symbols.end(), atom->symbols.begin(), atom->symbols.end());
  }
  return symbols;
}

Scaled SplitScale(Addend addend) {
  Scaled scaled{.size = addend.coefficient};
  for (const Atom* factor : FactorsOf(addend.atom)) {
    Expr& side = IsSize(factor) ? scaled.size : scaled.rest;
    side = side * Expr::Of(factor);
  }
  return scaled;
}

absl::InlinedVector<Scaled, 4> CollectScales(Expr expr) {
  absl::InlinedVector<Scaled, 4> collected;
  if (expr.constant_part() != 0) collected.push_back({.size = expr.constant_part()});
  for (const Addend& addend : expr.addends()) {
    const Scaled next = SplitScale(addend);
    auto* const same = std::find_if(collected.begin(), collected.end(),
                                    [&](const Scaled& known) { return known.rest == next.rest; });
    if (same == collected.end()) {
      collected.push_back(next);
    } else {
      same->size = same->size + next.size;
    }
  }
  return collected;
}

Expr Narrowed(Expr value, Range range, int64_t hint) {
  return ExprTable::MakeAtom(
      {.kind = Atom::kSymbol,
       .a = value,
       .name = value.atom() ? value.ToString() : absl::StrCat("(", value.ToString(), ")"),
       .range = range,
       .hint = std::clamp(hint, range.min, range.max)});
}

Expr SmCount(Range range, int64_t hint) {
  return ExprTable::MakeAtom(
      {.kind = Atom::kSymbol, .name = "SMs", .range = range, .hint = hint, .counts_sms = true});
}

Expr ForHost(Expr size) {
  return ExprRewriter([](const Atom* atom, ExprRewriter& rewrite) -> std::optional<Expr> {
    if (atom->kind == Atom::kSymbol && atom->a != 0) return rewrite(atom->a);
    if (atom->kind != Atom::kDiv && atom->kind != Atom::kMod) return std::nullopt;
    return Rebuild(atom->kind, rewrite(atom->a), Max(rewrite(atom->b), 1));
  })(size);
}

ExprRewriter ExprRewriter::Replacing(const Atom* product, Expr replacement) {
  return ExprRewriter([=](const Atom* atom, ExprRewriter& rewrite) -> std::optional<Expr> {
    const std::optional<Expr> rest = DivideAddends({1, atom}, {1, product});
    return rest ? std::optional(rewrite(*rest) * replacement) : std::nullopt;
  });
}

Expr ExprRewriter::operator()(Expr expr) {
  if (!HasOpenSize(expr)) return expr;
  Expr result = expr.constant_part();
  for (const auto& [coefficient, atom] : expr.addends())
    result = result + Apply(atom) * coefficient;
  return result;
}

Expr ExprRewriter::Apply(const Atom* atom) {
  if (const auto found = done_.find(atom); found != done_.end()) return found->second;
  std::optional<Expr> result = rule_(atom, *this);
  if (!result && atom->kind == Atom::kSymbol)
    result = IsIndex(*atom) ? Expr::Index(atom->name, (*this)(atom->b)) : Expr::Of(atom);
  if (!result) {
    const Expr a = (*this)(atom->a);
    const Expr b = (*this)(atom->b);
    result = a == atom->a && b == atom->b ? Expr::Of(atom) : Rebuild(atom->kind, a, b);
  }
  return done_[atom] = *result;
}

}  // namespace cinn_like
