#include "passes/analysis/index_digits.h"

#include <bit>

#include "absl/container/flat_hash_set.h"

namespace cinn_like {
namespace {

// A shift or a mask; a multiplication by a reciprocal; and the same in 64 bits.
double InstructionsToDivideBy(Expr divisor) {
  if (!divisor.is_constant()) return 6;
  return std::has_single_bit<uint64_t>(divisor.value()) ? 2 : 4;
}

class DigitFinder {
 public:
  explicit DigitFinder(const Group& group) : row_(group.row()) {}

  void Visit(Expr position, Expr length) {
    for (const Addend& addend : position.addends()) {
      const Atom& atom = *addend.atom;
      if (atom.kind == Atom::kSymbol || IsSize(&atom) || !seen_.insert(&atom).second) continue;
      Visit(atom.a, length);
      Visit(atom.b, length);
      if (atom.kind != Atom::kDiv && atom.kind != Atom::kMod) continue;
      const Expr digit = Expr::Of(&atom);
      digits.push_back({digit.DependsOn(row_), digit.DependsOn(Group::Inner(length)) ? length : 1,
                        atom.b, InstructionsToDivideBy(atom.b)});
    }
  }

  std::vector<IndexDigit> digits;

 private:
  const Expr row_;
  absl::flat_hash_set<const Atom*> seen_;
};

}  // namespace

std::vector<IndexDigit> IndexDigitsOf(const Group& group) {
  DigitFinder finder(group);
  for (const Term& term : group.terms) finder.Visit(term.position, term.length);
  for (const Stage& stage : group.stages) finder.Visit(stage.position, stage.length);
  return std::move(finder.digits);
}

}  // namespace cinn_like
