#include <algorithm>
#include <optional>
#include <vector>

#include "passes/analysis/row_traits.h"

namespace cinn_like {

namespace {

// If the atom is x % extent, and x lies within the extent where all of these are negative, x.
std::optional<Expr> Dividend(const Atom* atom, const std::vector<Expr>& negatives) {
  if (atom->kind != Atom::kMod) return std::nullopt;
  const auto is_negative = [&](Expr x) {
    return std::ranges::count(negatives, x) > 0 || ProvablyLess(x, 0);
  };
  for (Expr negative : negatives) {
    for (Expr x : {-negative - 1, negative + atom->b}) {
      if (x % atom->b == Expr::Of(atom) && is_negative(-x - 1) && is_negative(x - atom->b))
        return x;
    }
  }
  return std::nullopt;
}

}  // namespace

Expr Unwrapped(const Group& group, const Term& load) {
  if (load.guard == kNoTerm) return load.position;
  std::vector<Expr> negatives;
  const std::vector<bool> behind = TermsBehind(group, {load.guard});
  for (TermId id = 0; id <= load.guard; ++id) {
    if (behind[id] && group.terms[id].kind == Term::kNegative)
      negatives.push_back(group.terms[id].position);
  }
  // Apart, or a new addend could join digits with an atom that is still to be taken out.
  Expr position = load.position;
  Expr unwrapped = 0;
  for (const auto& [coefficient, atom] : load.position.addends()) {
    if (const std::optional<Expr> x = Dividend(atom, negatives)) {
      position = position - coefficient * Expr::Of(atom);
      unwrapped = unwrapped + coefficient * *x;
    }
  }
  return position + unwrapped;
}

}  // namespace cinn_like
