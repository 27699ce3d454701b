#include <algorithm>
#include <vector>

#include "passes/analysis/row_traits.h"

namespace cinn_like {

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
    for (Expr negative : negatives) {
      const Expr x = -negative - 1;
      if (atom->kind != Atom::kMod || x % atom->b != Expr::Of(atom)) continue;
      if (!ProvablyLess(x, atom->b) && std::ranges::count(negatives, x - atom->b) == 0) continue;
      position = position - coefficient * Expr::Of(atom);
      unwrapped = unwrapped + coefficient * x;
      break;
    }
  }
  return position + unwrapped;
}

}  // namespace cinn_like
