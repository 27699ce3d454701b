#include "passes/analysis/guards.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "hlir/indexing.h"
#include "hlir/upper_bound.h"
#include "passes/analysis/row_traits.h"
#include "passes/group/subgraph.h"

namespace cinn_like {
namespace {

constexpr int kMostLanes = 8;
// Room for more than the typical length might keep such a row from fitting on chip.
constexpr int64_t kLongRow = 8192;
// Bounds the search, which drops them one at a time.
constexpr size_t kMostCandidates = 6;
// Bounds the work for one group.
constexpr int kMostIdleRemainders = 16;
// A tensor with less than one part in this many of the traffic is worth a guard only where each
// point reads it.
constexpr int64_t kMinorShare = 32;

std::vector<Expr*> SizesOf(Group& group) {
  std::vector<Expr*> all;
  const auto each = [&](auto&... sizes) { (all.push_back(&sizes), ...); };
  each(group.rows, group.length);
  if (auto& dot = group.dot) each(dot->batch, dot->m, dot->n, dot->k, dot->depth);
  for (Term& term : group.terms) each(term.position, term.length);
  for (Stage& stage : group.stages)
    each(stage.position, stage.length, stage.least, stage.most_rank, stage.most_length,
         stage.ragged_width);
  return all;
}

// Makes `size` provably a multiple of `multiple` and at most `most`, by solving for one of its
// addends. The same happens to `others`.
void Assume(Group& group, Expr size, int64_t multiple, int64_t most, std::vector<Expr>& others) {
  const int64_t scale = size.divisor();
  const Expr core = size / scale;
  multiple /= std::gcd(multiple, scale);
  const absl::Span<const Addend> addends = core.addends();
  const auto* solvable = std::ranges::find(addends, 1, &Addend::coefficient);
  const Expr count = core / multiple;
  const Range range = {count.range().min, std::min(count.range().max, most / scale / multiple)};
  const bool bounds = most < size.range().max;
  if (solvable == addends.end() || range.min >= range.max || (multiple == 1 && !bounds)) return;
  const Expr narrowed = Narrowed(count, bounds ? range : count.range(), count.hint()) * multiple;
  ExprRewriter rewrite =
      ExprRewriter::Replacing(solvable->atom, narrowed - (core - Expr::Of(solvable->atom)));
  std::vector<Expr*> sizes = SizesOf(group);
  for (Expr& other : others) sizes.push_back(&other);
  // A guard that only empty tensors meet would leave a division by 0.
  if (!std::ranges::all_of(sizes, [&](const Expr* each) { return rewrite(*each).valid(); })) return;
  for (Expr* each : sizes) *each = rewrite(*each);
  if (multiple > 1) group.conditions.push_back(-(core % multiple));
  if (bounds) group.conditions.push_back(most / scale - core);
}

// The remainders in a group's positions that typically wrap nothing around, though that cannot be
// proved. An operand whose open extent may be 1 is broadcast by one.
std::vector<const Atom*> IdleRemainders(const Group& group) {
  std::vector<const Atom*> remainders;
  ForEachIndexAtom(group.Positions(/*of_stages=*/false), [&](const Atom* atom) {
    if (atom->kind != Atom::kMod || atom->b.is_constant() || atom->a.range().min < 0) return;
    const Expr span = UpperBound(atom->a) + 1;
    if (IsSize(span) && span.hint() == atom->b.hint() && !ProvablyDivisible(span, atom->b))
      remainders.push_back(atom);
  });
  return remainders;
}

// Assumes that the divisor is the span of what it divides, if the remainder then goes away.
bool AssumeIdle(Group& group, const Atom* remainder) {
  const Expr span = UpperBound(remainder->a) + 1;
  // The span may be computed from the divisor, so its factors become symbols first.
  absl::flat_hash_set<const Atom*> factors;
  for (auto [coefficient, atom] : span.addends()) {
    for (; atom->kind == Atom::kProduct; atom = atom->a.atom()) factors.insert(atom->b.atom());
    factors.insert(atom);
  }
  ExprRewriter hide([&](const Atom* atom, ExprRewriter&) -> std::optional<Expr> {
    if (atom->kind == Atom::kSymbol || !factors.contains(atom)) return std::nullopt;
    return Narrowed(Expr::Of(atom), atom->range, atom->hint);
  });
  const int64_t scale = remainder->b.divisor();
  const Expr core = hide(remainder->b) / scale;
  const absl::Span<const Addend> addends = core.addends();
  const auto* solvable = std::ranges::find(addends, 1, &Addend::coefficient);
  if (solvable == addends.end() || !ProvablyDivisible(span, scale)) return false;
  ExprRewriter equate = ExprRewriter::Replacing(
      solvable->atom, hide(span) / scale - (core - Expr::Of(solvable->atom)));
  const std::vector<Expr*> sizes = SizesOf(group);
  if (equate(hide(Expr::Of(remainder))) != equate(hide(remainder->a)) ||
      !std::ranges::all_of(sizes, [&](const Expr* each) { return equate(hide(*each)).valid(); }))
    return false;
  for (Expr* each : sizes) *each = equate(hide(*each));
  group.conditions.insert(group.conditions.end(), {span - remainder->b, remainder->b - span});
  return true;
}

Group Unstretched(Group group) {
  const auto assume = [&](const Atom* remainder) { return AssumeIdle(group, remainder); };
  for (int round = 0; round < kMostIdleRemainders; ++round) {
    if (std::ranges::none_of(IdleRemainders(group), assume)) break;
  }
  return group;
}

// An access, along an axis on which it is typically contiguous.
struct Run {
  Expr position;
  Expr symbol;
  int lanes;
};

std::vector<Run> RunsOf(const Group& group) {
  absl::flat_hash_map<NodeId, int64_t> bytes;
  int64_t total = 0;
  for (const auto* operands : {&group.inputs, &group.outputs}) {
    for (const Operand& operand : *operands) total += bytes[operand.node] = operand.bytes;
  }
  std::vector<Run> runs;
  const auto add = [&](NodeId node, Expr position, Expr length, DType dtype) {
    const bool major = bytes[node] >= total / kMinorShare;
    std::vector<Expr> axes;
    if (const auto& dot = group.dot) {
      if (major)
        axes = {dot->m_index(), dot->n_index(), dot->k_index(), dot->IndexOf(Axis::kDepth)};
    } else {
      axes = {Group::Inner(length)};
      if (group.length == 1 || (major && length != 1)) axes.push_back(group.row());
    }
    for (Expr symbol : axes) {
      if (std::abs(StepAlong(position, symbol)) != 1) continue;
      runs.push_back({position, symbol, std::min(kMostLanes, kVectorBytes / SizeOf(dtype))});
    }
  };
  for (const Term& term : group.terms) {
    if (term.kind == Term::kLoad) add(term.node, term.position, term.length, term.dtype);
  }
  for (const Stage& stage : group.stages) {
    if (stage.stores_row())
      add(stage.node, stage.position, stage.length, group.terms[stage.value].dtype);
  }
  return runs;
}

// How many doublings the runs' vectors are short of.
int MissingWidth(const Group& group) {
  int missing = 0;
  for (const auto& [position, symbol, most] : RunsOf(group)) {
    const Expr extent = symbol.atom()->b;
    for (int lanes = most; lanes > 1; lanes /= 2, ++missing) {
      // The last tile of rows has a body of its own.
      const bool divides = symbol == group.row() || ProvablyDivisible(extent, lanes);
      const Expr first = Expr::Index("vector", extent / lanes) * lanes;
      if (divides && FormsVector(position, symbol, first, lanes)) break;
    }
  }
  return missing;
}

Group WithMultiples(Group group, std::vector<Expr> sizes, int lanes) {
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (!sizes[i].is_constant())
      Assume(group, sizes[i], std::gcd<int64_t>(lanes, sizes[i].hint()), Range().max, sizes);
  }
  return group;
}

// Assumes as few multiples as give all the width that can be had.
Group Aligned(const Group& group) {
  const int missing = MissingWidth(group);
  if (missing == 0) return group;
  int lanes = 1;
  std::vector<Expr> positions;
  for (const Run& run : RunsOf(group)) {
    lanes = std::max(lanes, run.lanes);
    positions.push_back(run.position);
    if (run.symbol != group.row()) positions.push_back(run.symbol.atom()->b);
  }
  std::vector<Expr> sizes = OpenSizesIn(positions);
  std::erase_if(sizes, [&](Expr size) {
    return size.divisor() % std::gcd<int64_t>(lanes, size.hint()) == 0;
  });
  // A factor comes before its products, which it makes multiples too.
  std::ranges::sort(sizes, IsShorter);
  sizes.resize(std::min(sizes.size(), kMostCandidates));

  Group best = WithMultiples(group, sizes, lanes);
  const int least = MissingWidth(best);
  if (least >= missing) return group;
  for (size_t i = 0; i < sizes.size() && sizes.size() > 1;) {
    std::vector<Expr> fewer = sizes;
    fewer.erase(fewer.begin() + static_cast<int>(i));
    if (Group trial = WithMultiples(group, fewer, lanes); MissingWidth(trial) <= least) {
      best = std::move(trial);
      sizes = std::move(fewer);
    } else {
      ++i;
    }
  }
  return best;
}

bool Rewrite(Group& group, ExprRewriter rewrite) {
  const std::vector<Expr*> sizes = SizesOf(group);
  if (!std::ranges::all_of(sizes, [&](const Expr* each) { return rewrite(*each).valid(); }))
    return false;
  for (Expr* each : sizes) *each = rewrite(*each);
  return true;
}

void AssumeFewRows(Group& group) {
  const Expr rows = group.dot->m;
  std::vector<Expr> none;
  if (!group.has_scores()) {
    if (Typical(rows) <= kFewRows) Assume(group, rows, 1, kFewRows, none);
  } else if (Typical(rows) == 1 && rows.atom() != nullptr &&
             Rewrite(group, ExprRewriter::Replacing(rows.atom(), 1))) {
    group.conditions.insert(group.conditions.end(), {rows - 1, 1 - rows});
    FoldBatchIntoRows(group);
  }
}

void Bound(Group& group) {
  if (group.passes == 1) return;
  std::vector<Expr> lengths;
  for (const Stage& stage : group.stages) lengths.push_back(stage.length);
  for (size_t i = 0; i < lengths.size(); ++i) {
    int64_t most = Typical(lengths[i]);
    if (most < kLongRow) most = static_cast<int64_t>(std::bit_ceil<uint64_t>(most));
    if (!lengths[i].is_constant()) Assume(group, lengths[i], 1, most, lengths);
  }
}

}  // namespace

std::vector<Expr> OpenSizesIn(const std::vector<Expr>& positions) {
  std::vector<Expr> sizes;
  absl::flat_hash_set<Expr> seen;
  for (std::vector<Expr> pending = positions; !pending.empty();) {
    const Expr position = pending.back();
    pending.pop_back();
    if (!seen.insert(position).second) continue;
    for (const auto& [scale, rest] : CollectScales(position)) {
      const Expr size = scale.hint() < 0 ? -scale : scale;
      if (!size.is_constant() && std::ranges::count(sizes, size) == 0) sizes.push_back(size);
      const Atom* digit = rest.atom();
      if (digit != nullptr && digit->kind != Atom::kSymbol)
        pending.insert(pending.end(), {digit->a, digit->b});
    }
  }
  return sizes;
}

std::optional<Group> Guarded(const Group& group, Assumptions assumptions) {
  // A stage across rows may have no schedule at all for the sizes that a guard leaves out.
  if (!group.open || group.stores_in_order() || group.folds_rows()) return std::nullopt;
  Group guarded = assumptions.unstretched ? Unstretched(group) : group;
  if (assumptions.few_rows && guarded.dot && !guarded.dot->m.is_constant()) AssumeFewRows(guarded);
  if (assumptions.aligned) guarded = Aligned(guarded);
  if (assumptions.bounded) Bound(guarded);
  if (guarded.conditions.empty()) return std::nullopt;
  return guarded;
}

Group WithTypicalRows(Group group, bool few) {
  constexpr int64_t kRowsOfAPrompt = 256;
  if (!group.dot || (few ? Typical(group.dot->m) == 1 : Typical(group.dot->m) > kFewRows))
    return group;
  for (const Atom* symbol : SymbolsOf(group.dot->m)) {
    const int64_t wanted = few ? 1 : symbol->hint * DivideUp(kRowsOfAPrompt, Typical(group.dot->m));
    const int64_t hint = std::clamp(wanted, symbol->range.min, symbol->range.max);
    if (hint != symbol->hint && symbol->divisor == 1)
      Rewrite(group,
              ExprRewriter::Replacing(symbol, Narrowed(Expr::Of(symbol), symbol->range, hint)));
  }
  return group;
}

}  // namespace cinn_like
