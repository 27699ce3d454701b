#include "passes/cpu/rows/kept_terms.h"

#include <algorithm>
#include <bit>

#include "passes/cpu/rows/series.h"

namespace cinn_like::cpu {
namespace {

// A store and a load must replace at least this many instructions.
constexpr int kLeastKeptCost = 6;

// Adds the terms at which the searches along the inner axes of a pass stop.
void AddFrontier(const Group& group, int pass, absl::FunctionRef<bool(TermId)> stops,
                 std::vector<TermId>& frontier) {
  std::vector<Expr> lengths = {1};
  for (const Stage& stage : group.stages) {
    if (stage.pass != pass || std::ranges::count(lengths, stage.length) > 0) continue;
    lengths.push_back(stage.length);
    const std::vector<bool> needed = NeededAlong(group, pass, stage.length, stops);
    for (TermId id = 0; id < needed.size(); ++id) {
      if (needed[id] && stops(id) && std::ranges::count(frontier, id) == 0) frontier.push_back(id);
    }
  }
}

// For each term, the instructions that it and those behind it take at each point of an inner axis,
// up to kLeastKeptCost.
std::vector<int> CostsAlongRows(const Group& group) {
  std::vector<int> costs(group.terms.size());
  for (size_t id = 0; id < costs.size(); ++id) {
    const Term& term = group.terms[id];
    if (term.length == 1) continue;
    costs[id] = term.kind == Term::kMap ? Info(term.map.op).cost : 1;
    for (TermId operand : term.operands) costs[id] += costs[operand];
    costs[id] = std::min(costs[id], kLeastKeptCost);
  }
  return costs;
}

}  // namespace

std::vector<bool> NeededAlong(const Group& group, int pass, Expr length,
                              absl::FunctionRef<bool(TermId)> stops) {
  std::vector<TermId> roots;
  for (const Stage& stage : group.stages) {
    if (stage.RunsIn(pass) && stage.length == length) roots.push_back(stage.value);
  }
  return TermsBehind(group, roots, stops);
}

std::vector<TermId> KeptBetweenPasses(const Group& group) {
  std::vector<TermId> kept;
  if (group.passes == 1) return kept;
  const std::vector<int> costs = CostsAlongRows(group);
  for (int pass = 1; pass < group.passes; ++pass) {
    const auto is_worth_keeping = [&](TermId id) {
      const Term& term = group.terms[id];
      return term.kind == Term::kMap && costs[id] == kLeastKeptCost &&
             std::countr_zero(term.passes) < pass;
    };
    AddFrontier(group, pass, is_worth_keeping, kept);
  }
  return kept;
}

std::vector<TermId> SharedByRows(const Group& group) {
  if (group.segment > 1 || MayBeSeries(group)) return {};
  const std::vector<int> costs = CostsAlongRows(group);
  // What is known before any row's first pass.
  std::vector<bool> is_known(group.terms.size());
  for (size_t id = 0; id < is_known.size(); ++id) {
    const Term& term = group.terms[id];
    is_known[id] =
        !term.varies_by_row() && term.kind != Term::kResult &&
        (term.guard == kNoTerm || is_known[term.guard]) &&
        std::ranges::all_of(term.operands, [&](TermId x) -> bool { return is_known[x]; });
  }
  const auto is_worth_sharing = [&](TermId id) {
    const Term& term = group.terms[id];
    return is_known[id] && term.kind == Term::kMap && IsFloat(term.dtype) &&
           costs[id] == kLeastKeptCost;
  };
  std::vector<TermId> shared;
  for (int pass = 0; pass < group.passes; ++pass)
    AddFrontier(group, pass, is_worth_sharing, shared);
  return shared;
}

std::vector<TermId> KeptForRows(const Group& group, int pass) {
  const auto is_of_a_row = [&](TermId id) {
    const Term& term = group.terms[id];
    return term.length == 1 && term.varies_by_row() &&
           (term.kind == Term::kMap || term.kind == Term::kResult);
  };
  std::vector<TermId> kept;
  AddFrontier(group, pass, is_of_a_row, kept);
  return kept;
}

}  // namespace cinn_like::cpu
