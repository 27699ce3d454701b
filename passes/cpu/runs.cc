#include "passes/cpu/runs.h"

#include <algorithm>
#include <vector>

#include "passes/group/group.h"

namespace cinn_like::cpu {
Runs::Runs(Expr extent, Expr length)
    : count(length == extent ? 1 : extent / length),
      length(length),
      which(Expr::Index("run", count)),
      within(Expr::Index("within", length)) {}

bool FillsVectors(Expr position, Expr index, int lanes) {
  if (StrideAlong(position, index)) return true;
  if (lanes == 1) return false;
  const Expr vector = Expr::Index("vector", CeilDiv(index.atom()->b, lanes));
  const Expr lane = Expr::Index("lane", lanes);
  const Expr each = Substitution{{index, vector * lanes + lane}}(position);
  const Expr offset = each - Substitution{{lane, 0}}(each);
  return offset.valid() && offset.range().min > -lanes && offset.range().max < lanes;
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
  int64_t most = -1;
  for (Expr length : lengths) {
    const Runs runs(extent, length);
    Substitution in_runs{{symbol, runs.index()}};
    const int64_t strided = std::ranges::count_if(positions, [&](Expr position) {
      return FillsVectors(in_runs(position), runs.within, lanes);
    });
    if (strided > most) best = length;
    most = std::max(most, strided);
  }
  return best;
}

bool FillVectors(absl::Span<const Expr> positions, Expr symbol, const Runs& runs, int lanes) {
  if (symbol.is_constant()) return true;
  Substitution in_runs{{symbol, runs.index()}};
  return std::ranges::all_of(positions, [&](Expr position) {
    return FillsVectors(in_runs(position), runs.within, lanes);
  });
}

Expr RunLengthOrShorter(absl::Span<const Expr> positions, Expr symbol, Expr extent, int lanes) {
  const Expr length = RunLength(positions, symbol, extent, lanes);
  if (FillVectors(positions, symbol, {extent, length}, lanes)) return length;
  const Expr shorter = RunLength(positions, symbol, extent, /*lanes=*/1);
  return FillVectors(positions, symbol, {extent, shorter}, lanes) ? shorter : length;
}

}  // namespace cinn_like::cpu
