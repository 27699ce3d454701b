#include "passes/cpu/dots/operands.h"

#include <algorithm>
#include <cmath>

#include "passes/analysis/row_traits.h"
#include "passes/cpu/runs.h"

namespace cinn_like::cpu {
namespace {

constexpr int kShortestRun = 3;
constexpr int kLongestRun = 512;
constexpr int kLongestColumnRun = 4096;
// Rows of a right operand that lie this close share pages, and do not crowd a few sets of a cache.
constexpr int kNearbyRows = 64;
// Each row of a product of lines converts a 16-bit operand for itself.
constexpr int kMostConvertingRows = 4;

// In instructions, for one vector.
constexpr double kTransposing = 6;
constexpr double kEveryOther = 4;
// For each of its lanes, if they lie apart.
constexpr double kStrided = 2;
constexpr double kGathered = 16;
// To find a run.
constexpr double kFindingRun = 16;

// How far `position` moves with each step of `index`, if that is always the same.
std::optional<Expr> EvenStep(Expr position, Expr index) {
  const std::optional<Expr> step = StrideAlong(position, index);
  return step && IsSize(*step) ? step : std::nullopt;
}

// The same within each stretch of `length` along an axis.
std::optional<Expr> EvenStepWithin(const DotShape& shape, Expr position, Axis axis, int length) {
  const Expr stretch = Expr::Index("stretch", CeilDiv(shape.ExtentOf(axis), length));
  const Expr within = Expr::Index("within", length);
  return EvenStep(Substitution{{shape.IndexOf(axis), stretch * length + within}}(position), within);
}

std::optional<EvenLoad> AsEvenLoad(const DotTraits& dots, const TileOperand& operand, int panel) {
  const std::vector<Term>& terms = dots.group.terms;
  TermId id = operand.value;
  const auto keeps_value = [&](const Term& term) {
    return term.kind == Term::kMap && term.operands.size() == 1 &&
           (term.map.op == ScalarOp::kCopy ||
            (term.map.op == ScalarOp::kCast && term.dtype == kF32));
  };
  while (keeps_value(terms[id])) id = terms[id].operands[0];
  const Term& load = terms[id];
  // A gather may choose the matrix, as of an expert.
  const auto varies_within = [&](TermId index) {
    return terms[index].axes.Has(operand.kept) || terms[index].axes.Has(operand.summed);
  };
  if (load.kind != Term::kLoad || load.guard != kNoTerm ||
      std::ranges::any_of(load.operands, varies_within) ||
      ComputeType(load.dtype) != dots.sum_type())
    return std::nullopt;
  Expr position = load.position;
  Expr kept = dots.shape.IndexOf(operand.kept);
  if (operand.is_right && !kept.is_constant()) {
    const Expr column = Expr::Index("column", panel);
    const Expr number = Expr::Index("panel", CeilDiv(dots.shape.ExtentOf(operand.kept), panel));
    position = Substitution{{kept, number * panel + column}}(position);
    kept = number;
    if (EvenStep(position, column) != Expr(1)) return std::nullopt;
  }
  const std::optional<Expr> kept_step = EvenStep(position, kept);
  const std::optional<Expr> summed_step = EvenStep(position, dots.shape.IndexOf(operand.summed));
  if (!kept_step || !summed_step) return std::nullopt;
  return EvenLoad{id, *kept_step, *summed_step};
}

std::vector<const Term*> PlacedTerms(const Group& group, TermId root) {
  const std::vector<bool> behind = TermsBehind(group, {root});
  std::vector<const Term*> placed;
  for (TermId id = 0; id <= root; ++id) {
    if (behind[id] && !group.terms[id].position.is_constant()) placed.push_back(&group.terms[id]);
  }
  return placed;
}

int FindRun(const OperandTraits& traits) {
  const DotShape& shape = traits.dots.shape;
  std::vector<Expr> uneven;
  for (const TileOperand& operand : traits.operands) {
    if (operand.fast != Axis::kK) continue;
    for (const Term* term : PlacedTerms(traits.dots.group, operand.value)) {
      if (!EvenStep(term->position, shape.k_index())) uneven.push_back(term->position);
    }
  }
  if (uneven.empty() || traits.dots.is_chain()) return 0;
  const auto evens = [&](int length) {
    return std::ranges::all_of(uneven, [&](Expr position) {
      return EvenStepWithin(shape, position, Axis::kK, length).has_value();
    });
  };
  // A run that wastes lanes is only better than gathering them.
  const int shortest = evens(traits.lanes) ? traits.lanes : kShortestRun;
  for (int run = kLongestRun; run >= shortest; --run) {
    if (shape.k.divisor() % run == 0 && evens(run)) return run;
  }
  return 0;
}

int FindColumnRun(const OperandTraits& traits) {
  const DotTraits& dots = traits.dots;
  const DotShape& shape = dots.shape;
  if (dots.is_chain() || dots.head_start || !dots.reductions.empty() || traits.multiplies_lines)
    return 0;
  std::vector<Expr> uneven;
  bool is_needed = false;
  const auto add = [&](Expr position, bool is_copied) {
    if (EvenStep(position, shape.n_index())) return;
    uneven.push_back(position);
    is_needed |= is_copied || !EvenStepWithin(shape, position, Axis::kN, traits.lanes);
  };
  for (const TileOperand& operand : traits.operands) {
    if (!operand.is_right) continue;
    if (operand.is_in_panels || (operand.in_place && operand.in_place->kept_step != traits.panel()))
      return 0;
    for (const Term* term : PlacedTerms(dots.group, operand.value)) {
      if (operand.fast == Axis::kN) add(term->position, /*is_copied=*/true);
    }
  }
  for (const Stage& stage : dots.group.stages) {
    if (!stage.stores_row() || dots.store_axis != Axis::kN) continue;
    add(stage.position, /*is_copied=*/false);
    for (const Term* term : PlacedTerms(dots.group, stage.value))
      add(term->position, /*is_copied=*/false);
  }
  // Of those that fit a tile well, the one that wastes the fewest lanes.
  int best = 0;
  const auto use = [&](int run) { return 1.0 * run / DivideUp(run, traits.lanes); };
  for (int run = kShortestRun;
       is_needed && run <= (best < traits.lanes ? kLongestColumnRun : kLongestRun); ++run) {
    if (shape.n.divisor() % run != 0 || (best != 0 && use(run) < use(best))) continue;
    if (std::ranges::all_of(uneven, [&](Expr position) {
          return EvenStepWithin(shape, position, Axis::kN, run).has_value();
        }))
      best = run;
  }
  return best;
}

double CopyInstructions(const OperandTraits& traits, const TileOperand& operand) {
  const Group& group = traits.dots.group;
  const int run = traits.RunAlong(operand.fast);
  double count = 2 + (run != 0 ? kFindingRun / std::ceil(1.0 * run / traits.lanes) : 0);
  if (operand.is_right && operand.fast == operand.summed) count += kTransposing;
  const std::vector<bool> behind = TermsBehind(group, {operand.value});
  for (TermId id = 0; id <= operand.value; ++id) {
    const Term& term = group.terms[id];
    if (!behind[id] || term.kind == Term::kConstant) continue;
    if (term.kind == Term::kMap) {
      if (term.dtype != kBool) count += term.cost();
      continue;
    }
    const std::optional<Expr> step = EvenStepWithin(traits.dots.shape, term.position, operand.fast,
                                                    run != 0 ? run : traits.lanes);
    if (!step) {
      count += kGathered * traits.lanes;
    } else if (term.kind == Term::kLoad) {
      count += *step == 0 || *step == 1 ? 1 : *step == 2 ? kEveryOther : kStrided * traits.lanes;
    }
  }
  return count;
}

bool IsFastInPlace(const OperandTraits& traits, const TileOperand& operand, const EvenLoad& load) {
  // A step of keys may start within a panel.
  if (operand.is_right && operand.kept == Axis::kK && load.kept_step != traits.panel())
    return false;
  // Each block of rows would convert it again.
  if (IsNarrowFloat(traits.dots.group.terms[load.load].dtype)) {
    if (operand.is_right) return traits.has_few_rows();
    return operand.kept != Axis::kM && load.summed_step == 1 &&
           (traits.has_few_queries() ||
            (traits.multiplies_lines && Typical(traits.dots.shape.m) <= kMostConvertingRows));
  }
  if (!operand.is_right) return load.summed_step == 1 || load.summed_step == 0;
  return traits.has_few_rows() || load.summed_step.range().max <= kNearbyRows;
}

}  // namespace

OperandTraits::OperandTraits(const Group& given, int lanes)
    : group(WithLoadsUnwrapped(given)), dots(group), lanes(lanes) {
  const auto runs_across_k = [](const DotOperand& operand) {
    return operand.kept == Axis::kN && operand.fast != Axis::kK;
  };
  multiplies_lines = has_few_rows() && !dots.is_chain() && !dots.head_start &&
                     dots.shape.packing != op::Dot::kPairs &&
                     Typical(dots.shape.k) >= int64_t{2} * lanes &&
                     std::ranges::none_of(dots.operands, runs_across_k);
  for (const DotOperand& described : dots.operands) {
    TileOperand& operand = operands.emplace_back(TileOperand{described});
    operand.is_right = (operand.kept == Axis::kN && !multiplies_lines) ||
                       (has_few_queries() ? operand.kept == Axis::kK && operand.fast == Axis::kK
                                          : operand.kept == Axis::kM && dots.is_chain());
    const std::optional<EvenLoad> load = AsEvenLoad(dots, operand, panel());
    if (load && IsFastInPlace(*this, operand, *load)) operand.in_place = load;
    operand.is_in_panels =
        operand.is_right &&
        std::ranges::any_of(PlacedTerms(group, operand.value), [&](const Term* term) {
          return term->kind == Term::kLoad &&
                 EvenStep(term->position, dots.shape.IndexOf(operand.summed)) == Expr(panel());
        });
  }
  run = FindRun(*this);
  column_run = FindColumnRun(*this);
  for (TileOperand& operand : operands)
    operand.copy_instructions = CopyInstructions(*this, operand);
}

}  // namespace cinn_like::cpu
