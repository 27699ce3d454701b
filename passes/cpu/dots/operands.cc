#include "passes/cpu/dots/operands.h"

#include <algorithm>
#include <cmath>

#include "passes/analysis/row_traits.h"
#include "passes/cpu/runs.h"

namespace cinn_like::cpu {
namespace {

constexpr int kShortestRun = 3;
constexpr int kShortestAddressedRun = 8;
constexpr int kLongestRun = 512;
constexpr int kLongestColumnRun = 4096;
// Rows of a right operand that lie this close share pages, and do not crowd a few sets of a cache.
constexpr int kNearbyRows = 64;

// In instructions, for one vector.
constexpr double kTransposing = 6;
constexpr double kEveryOther = 4;
// For each of its lanes, if they lie apart.
constexpr double kStrided = 2;
constexpr double kGathered = 16;
// To find a run, and to find it again in the next row of a run of rows.
constexpr double kFindingRun = 16;
constexpr double kFollowingRun = 4;
// To store the address of a run, and later to start on it.
constexpr double kAddressingRun = 4;

// How far `position` moves with each step of `index`, if that is always the same.
std::optional<Expr> EvenStep(Expr position, Expr index) {
  const std::optional<Expr> step = StrideAlong(position, index);
  return step && IsSize(*step) ? step : std::nullopt;
}

// The same within each stretch of `length` along an axis.
std::optional<Expr> EvenStepWithin(const DotShape& shape, Expr position, Axis axis, Expr length) {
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

std::vector<Expr> PositionsBehind(const Group& group, TermId root) {
  std::vector<Expr> positions;
  for (const Term* term : PlacedTerms(group, root)) positions.push_back(term->position);
  return positions;
}

std::vector<Expr> PositionsOfEpilogue(const Group& group) {
  std::vector<Expr> positions;
  for (const Stage& stage : group.stages) {
    if (!stage.stores_row()) continue;
    positions.push_back(stage.position);
    for (const Term* term : PlacedTerms(group, stage.value)) positions.push_back(term->position);
  }
  return positions;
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

int FindColumnRun(const OperandTraits& traits, absl::Span<const Expr> stored) {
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
  if (dots.store_axis == Axis::kN) {
    for (Expr position : stored) add(position, /*is_copied=*/false);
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

std::optional<int> FindAddressedRun(const OperandTraits& traits, const TileOperand& operand) {
  const DotTraits& dots = traits.dots;
  if (!operand.only_moves || operand.kept != Axis::kM || operand.summed != Axis::kK ||
      dots.is_chain() || traits.multiplies_lines ||
      dots.group.terms[operand.value].dtype != dots.sum_type())
    return std::nullopt;
  const std::vector<bool> behind = TermsBehind(dots.group, {operand.value});
  const auto is_in_one_piece = [&](const Term& term, Expr run) {
    if (term.kind == Term::kLoad)
      return EvenStepWithin(dots.shape, term.position, Axis::kK, run) == Expr(1);
    return term.position.is_constant() ||
           (term.kind == Term::kNegative &&
            EvenStepWithin(dots.shape, term.position / run, Axis::kK, run) == Expr(0));
  };
  const auto lies_in_pieces = [&](Expr run) {
    for (TermId id = 0; id <= operand.value; ++id) {
      if (behind[id] && !is_in_one_piece(dots.group.terms[id], run)) return false;
    }
    return true;
  };
  if (Typical(dots.shape.k) >= kShortestAddressedRun && lies_in_pieces(dots.shape.k)) return 0;
  for (int run = traits.run; run >= kShortestAddressedRun; --run) {
    if (traits.run % run == 0 && lies_in_pieces(run)) return run;
  }
  return std::nullopt;
}

// Where the tiles cannot be whole runs of columns, the epilogue may still walk in runs.
Expr FindStoredColumnRun(const OperandTraits& traits, absl::Span<const Expr> positions) {
  const DotShape& shape = traits.dots.shape;
  if (traits.column_run != 0) return traits.column_run;
  const auto fills_vectors = [&](Expr position) {
    return FillsVectors(position, shape.n_index(), traits.lanes);
  };
  if (traits.dots.is_chain() || std::ranges::all_of(positions, fills_vectors)) return 0;
  const Expr run = RunLength(positions, shape.n_index(), shape.n, traits.lanes);
  return run != shape.n ? run : 0;
}

Expr FindRowRun(const OperandTraits& traits, absl::Span<const Expr> positions) {
  const DotShape& shape = traits.dots.shape;
  if (traits.dots.is_chain()) return 0;
  const Expr run = RunLength(positions, shape.m_index(), shape.m, /*lanes=*/1);
  return run != shape.m && Typical(run) >= kShortestRun ? run : 0;
}

double CopyInstructions(const OperandTraits& traits, const TileOperand& operand) {
  const Group& group = traits.dots.group;
  if (const std::optional<int> run = operand.addressed_run) {
    return (kAddressingRun + (operand.row_run == 0 ? kFindingRun : kFollowingRun)) * traits.lanes /
           (*run != 0 ? *run : std::min<double>(TypicalCount(traits.dots.shape.k), kLongestRun));
  }
  const bool along_rows = operand.fast == Axis::kM && operand.row_run != 0;
  const Expr run = along_rows ? operand.row_run : traits.RunAlong(operand.fast);
  const double vectors = std::ceil(TypicalCount(run) / traits.lanes);
  double count = 2;
  if (run != 0)
    count += (along_rows || operand.row_run == 0 ? kFindingRun : kFollowingRun) / vectors;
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
  // The tiling's cost does not count the vectors that end runs of rows.
  return along_rows ? count * vectors * traits.lanes / TypicalCount(run) : count;
}

std::vector<TileOperand> ScoreInputs(const OperandTraits& traits) {
  const DotTraits& dots = traits.dots;
  std::vector<TileOperand> inputs;
  for (TermId id = 0; dots.is_chain() && id < dots.group.terms.size(); ++id) {
    const Term& term = dots.group.terms[id];
    if (term.kind != Term::kLoad || !term.operands.empty() || term.guard != kNoTerm ||
        (term.dtype != kBool && ComputeType(term.dtype) != dots.sum_type()))
      continue;
    const auto step = [&](Axis axis) {
      return EvenStepWithin(dots.shape, term.position, axis, traits.lanes).value_or(-1);
    };
    if (step(Axis::kK) != 1 || step(Axis::kM) == 0 || step(Axis::kM) == 1) continue;
    TileOperand& input = inputs.emplace_back();
    input.value = id;
    input.kept = Axis::kM;
    input.is_right = true;
    input.copy_instructions = CopyInstructions(traits, input);
  }
  return inputs;
}

bool IsFastInPlace(const OperandTraits& traits, const TileOperand& operand, const EvenLoad& load) {
  // A step of keys may start within a panel.
  if (operand.is_right && operand.kept == Axis::kK && load.kept_step != traits.panel())
    return false;
  // Each block of rows would convert it again.
  if (IsNarrowFloat(traits.dots.group.terms[load.load].dtype)) {
    if (operand.is_right) return traits.has_few_rows();
    return operand.kept != Axis::kM && load.summed_step == 1 &&
           (traits.has_few_queries() || traits.multiplies_lines);
  }
  if (!operand.is_right) return load.summed_step == 1 || load.summed_step == 0;
  return traits.has_few_rows() || load.summed_step.range().max <= kNearbyRows;
}

// The pixels of a convolution are its columns, and those of its weights' gradient are its terms.
// All products must have the columns of a patch.
bool MayBePatch(const OperandTraits& traits, const TileOperand& operand) {
  if (operand.in_place || operand.addressed_run || !operand.is_streamed() ||
      traits.RunAlong(operand.fast) == 0 || traits.multiplies_lines)
    return false;
  if (!operand.is_right) return operand.fast == Axis::kK;
  return operand.fast == Axis::kN &&
         std::ranges::count(traits.operands, true, &TileOperand::is_right) == 1;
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
  const std::vector<Expr> stored = PositionsOfEpilogue(group);
  column_run = FindColumnRun(*this, stored);
  stored_row_run = FindRowRun(*this, stored);
  stored_column_run = FindStoredColumnRun(*this, stored);
  for (TileOperand& operand : operands) {
    if (!operand.in_place) operand.addressed_run = FindAddressedRun(*this, operand);
    if (operand.kept == Axis::kM)
      operand.row_run = FindRowRun(*this, PositionsBehind(group, operand.value));
    operand.copy_instructions = CopyInstructions(*this, operand);
  }
  if (!has_few_queries()) score_inputs = ScoreInputs(*this);
  for (TileOperand& operand : operands) {
    if (patch() == nullptr && MayBePatch(*this, operand))
      operand.patch = FindPatch(dots, operand, RunAlong(operand.fast));
  }
}

const Patch* OperandTraits::patch() const {
  for (const TileOperand& operand : operands) {
    if (operand.patch) return &*operand.patch;
  }
  return nullptr;
}

}  // namespace cinn_like::cpu
