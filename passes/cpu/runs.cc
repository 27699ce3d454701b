#include "passes/cpu/runs.h"

#include <algorithm>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "passes/group/group.h"

namespace cinn_like::cpu {
namespace {

// Every number by which some part of the positions that depends on the symbol is divided.
std::vector<Expr> DivisorsOf(absl::Span<const Expr> positions, Expr symbol) {
  std::vector<Expr> divisors;
  absl::flat_hash_set<const Atom*> seen;
  for (std::vector<Expr> pending(positions.begin(), positions.end()); !pending.empty();) {
    const Expr position = pending.back();
    pending.pop_back();
    for (const auto& [coefficient, atom] : position.addends()) {
      if (atom->kind == Atom::kSymbol || !Expr::Of(atom).DependsOn(symbol)) continue;
      if (!seen.insert(atom).second) continue;
      pending.insert(pending.end(), {atom->a, atom->b});
      const bool divides = atom->kind == Atom::kDiv || atom->kind == Atom::kMod;
      if (divides && IsSize(atom->b) && std::ranges::count(divisors, atom->b) == 0)
        divisors.push_back(atom->b);
    }
  }
  return divisors;
}

}  // namespace

std::optional<Expr> StrideAlong(Expr position, Expr symbol) {
  if (symbol.is_constant() || !position.DependsOn(symbol)) return 0;
  const Expr start = Substitution{{symbol, 0}}(position);
  const Expr stride = Substitution{{symbol, 1}}(position)-start;
  if (position != start + stride * symbol) return std::nullopt;
  return stride;
}

Runs::Runs(Expr extent, Expr length)
    : count(length == extent ? 1 : extent / length),
      length(length),
      which(Expr::Index("run", count)),
      within(Expr::Index("within", length)) {}

Expr RunLength(absl::Span<const Expr> positions, Expr symbol, Expr extent, int lanes) {
  if (symbol.is_constant()) return extent;
  std::vector<Expr> lengths = DivisorsOf(positions, symbol);
  std::erase_if(lengths, [&](Expr length) {
    return Typical(length) * 2 <= lanes || extent / length * length != extent;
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
      return StrideAlong(in_runs(position), runs.within).has_value();
    });
    if (strided > most) best = length;
    most = std::max(most, strided);
  }
  return best;
}

}  // namespace cinn_like::cpu
