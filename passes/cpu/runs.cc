#include "passes/cpu/runs.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "passes/analysis/row_traits.h"

namespace cinn_like::cpu {
Runs::Runs(Expr extent, Expr length, absl::string_view name)
    : count(length == extent ? 1 : extent / length),
      length(length),
      which(Expr::Index(absl::StrCat(name, "run"), count)),
      within(Expr::Index(absl::StrCat(name, "within"), length)) {}

bool FillsVectors(Expr position, Expr index, int lanes) {
  if (StrideAlong(position, index)) return true;
  if (lanes == 1) return false;
  const Expr vector = Expr::Index("vector", CeilDiv(index.atom()->b, lanes));
  const Expr lane = Expr::Index("lane", lanes);
  const Expr each = Substitution{{index, vector * lanes + lane}}(position);
  const Expr offset = each - Substitution{{lane, 0}}(each);
  for (int64_t i = 1, last = 0; i < lanes; ++i) {
    const Expr own = Substitution{{lane, i}}(offset);
    if (!own.valid() || !own.is_constant() || own.value() < last || own.value() >= lanes)
      return false;
    last = own.value();
  }
  return true;
}

Expr RunLength(absl::Span<const Expr> positions, Expr symbol, Expr extent, int lanes) {
  if (symbol.is_constant()) return extent;
  std::vector<Expr> lengths;
  ForEachIndexAtom({positions.begin(), positions.end()}, [&](const Atom* atom) {
    const bool divides = atom->kind == Atom::kDiv || atom->kind == Atom::kMod;
    if (divides && IsSize(atom->b) && atom->a.DependsOn(symbol) && Typical(atom->b) * 2 > lanes &&
        extent / atom->b * atom->b == extent && std::ranges::count(lengths, atom->b) == 0)
      lengths.push_back(atom->b);
  });
  if (lengths.empty()) return extent;
  lengths.push_back(extent);
  std::ranges::sort(lengths, [](Expr a, Expr b) { return IsShorter(b, a); });

  Expr best = extent;
  std::pair most(-1, -1);
  for (Expr length : lengths) {
    const Runs runs(extent, length);
    Substitution in_runs{{symbol, runs.index()}};
    // Of several vectors, a run also saves each its divisions.
    std::pair good(0, 0);
    for (Expr position : positions) {
      position = in_runs(position);
      good.first += FillsVectors(position, runs.within, lanes) ? 1 : 0;
      good.second +=
          Typical(length) >= int64_t{2} * lanes && StrideAlong(position, runs.within) ? 1 : 0;
    }
    if (good > most) best = length;
    most = std::max(most, good);
  }
  return best;
}

Runs RunsAlong(const Group& group, Expr symbol, Expr extent, int lanes) {
  if (symbol.is_constant()) return {extent, extent};
  std::vector<Expr> positions;
  for (const Term& term : group.terms) {
    if (term.position.DependsOn(symbol))
      positions.push_back(term.kind == Term::kLoad ? Unwrapped(group, term) : term.position);
  }
  for (const Stage& stage : group.stages) {
    if (stage.reduces_segments() && stage.length == extent) return {extent, group.segment};
    if (stage.position.DependsOn(symbol)) positions.push_back(stage.position);
  }
  const auto fills_vectors = [&](const Runs& runs) {
    Substitution in_runs{{symbol, runs.index()}};
    return std::ranges::all_of(positions, [&](Expr position) {
      return FillsVectors(in_runs(position), runs.within, lanes);
    });
  };
  // Runs that leave most lanes idle are still better than gathering them.
  const Runs runs(extent, RunLength(positions, symbol, extent, lanes));
  const Runs shorter(extent, RunLength(positions, symbol, extent, /*lanes=*/1));
  return shorter.length != runs.length && !fills_vectors(runs) && fills_vectors(shorter) ? shorter
                                                                                         : runs;
}

}  // namespace cinn_like::cpu
