// Proofs about sizes that ranges cannot give, because one symbol comes in several addends: that
// 7*((n + 6)/7) is at least n, or that min(1, n) is at most n.
#include <algorithm>
#include <numeric>

#include "hlir/expr_sizes.h"
#include "hlir/expr_table.h"

namespace cinn_like {
namespace {

// Each minimum or maximum doubles the work, so these bound it.
constexpr int kMostProofSteps = 64;
constexpr size_t kMostProofAddends = 8;

// How a proof gets rid of an addend. The later ways lose less, and are taken first.
enum class Elimination : uint8_t {
  kNone,
  kQuotient,
  kNestedQuotient,
  kEitherOperand,
  kBothOperands
};

Elimination EliminationOf(const Addend& addend) {
  const Atom& atom = *addend.atom;
  if (atom.kind == Atom::kMin || atom.kind == Atom::kMax) {
    const bool takes_greater = (atom.kind == Atom::kMax) == (addend.coefficient > 0);
    return takes_greater ? Elimination::kBothOperands : Elimination::kEitherOperand;
  }
  if (atom.kind != Atom::kDiv || !atom.b.is_constant()) return Elimination::kNone;
  const auto is_symbol = [](const Addend& inner) { return inner.atom->kind == Atom::kSymbol; };
  return std::ranges::all_of(atom.a.addends(), is_symbol) ? Elimination::kQuotient
                                                          : Elimination::kNestedQuotient;
}

bool ProveNegative(Expr size, int& steps_left) {
  if (!size.valid()) return false;
  if (size.range().max < 0) return true;
  const absl::Span<const Addend> addends = size.addends();
  if (size.range().min >= 0 || addends.size() > kMostProofAddends || --steps_left < 0) return false;
  const auto [coefficient, atom] = std::ranges::max(addends, {}, EliminationOf);
  const Elimination way = EliminationOf({coefficient, atom});
  if (way == Elimination::kNone) return false;
  const Expr rest = size - coefficient * Expr::Of(atom);
  if (way >= Elimination::kEitherOperand) {
    const bool first = ProveNegative(rest + coefficient * atom->a, steps_left);
    if (first == (way == Elimination::kEitherOperand)) return first;
    return ProveNegative(rest + coefficient * atom->b, steps_left);
  }
  // d*(x/d) lies between x, and x less the greatest remainder that x can have.
  const int64_t d = atom->b.value();
  const Expr bound = coefficient > 0 ? atom->a : atom->a - (d - std::gcd(d, atom->a.divisor()));
  const int64_t common = std::gcd(coefficient, d);
  return ProveNegative(rest * (d / common) + bound * (coefficient / common), steps_left);
}

// It takes and gives Exprs, so that it can be remembered.
Expr NegativeAsNumber(Expr variable, Expr constant) {
  int steps_left = kMostProofSteps;
  return ProveNegative(variable + constant, steps_left) ? 1 : 0;
}

}  // namespace

bool IsProvablyNegativeSize(Expr expr) {
  const auto can_go = [](const Addend& addend) {
    return EliminationOf(addend) != Elimination::kNone;
  };
  return expr.addends().size() > 1 && IsSize(expr) && std::ranges::any_of(expr.addends(), can_go) &&
         Remembered<NegativeAsNumber>(expr.variable_part(), expr.constant_part()) == 1;
}

}  // namespace cinn_like
