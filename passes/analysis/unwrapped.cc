#include <algorithm>
#include <optional>
#include <vector>

#include "hlir/indexing.h"
#include "passes/analysis/row_traits.h"

namespace cinn_like {

namespace {

// If the atom is x % extent, and x lies within the extent where all of these are negative, x. The
// atom may have lower digits too, such as a pixel's channels.
std::optional<Expr> Dividend(const Atom* atom, const std::vector<Expr>& negatives) {
  if (atom->kind != Atom::kMod) return std::nullopt;
  const auto is_negative = [&](Expr x) {
    return std::ranges::count(negatives, x) > 0 || ProvablyLess(x, 0);
  };
  const auto with_step = [&](int64_t step) -> std::optional<Expr> {
    const Expr extent = atom->b / step;
    for (Expr negative : negatives) {
      for (Expr x : {-negative - 1, negative + extent}) {
        if (!is_negative(x - extent) || !is_negative(-x - 1)) continue;
        const Expr low = atom->a % step;
        if (x % extent * step + low == Expr::Of(atom)) return x * step + low;
      }
    }
    return std::nullopt;
  };
  if (const std::optional<Expr> whole = with_step(1)) return whole;
  // The steps by which the guards' own digits count.
  std::optional<Expr> found;
  ForEachIndexAtom(negatives, [&](const Atom* digit) {
    if (!found && digit->kind == Atom::kDiv && digit->b.is_constant() &&
        ProvablyDivisible(atom->b, digit->b))
      found = with_step(digit->b.value());
  });
  return found;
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
  for (const Addend& addend : load.position.addends()) {
    const auto [step, digit] = SplitScale(addend);
    if (digit.atom() == nullptr) continue;
    if (const std::optional<Expr> x = Dividend(digit.atom(), negatives)) {
      position = position - step * digit;
      unwrapped = unwrapped + step * *x;
    }
  }
  return position + unwrapped;
}

Group WithLoadsUnwrapped(const Group& given) {
  Group group = given;
  for (Term& term : group.terms) {
    if (term.kind == Term::kLoad) term.position = Unwrapped(given, term);
  }
  return group;
}

}  // namespace cinn_like
