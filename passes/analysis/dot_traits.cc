#include "passes/analysis/dot_traits.h"

#include <algorithm>
#include <tuple>

#include "passes/analysis/row_traits.h"

namespace cinn_like {
namespace {

// The fewest bytes that an asynchronous copy takes, and the most results in a staged vector.
constexpr int kLeastCopyBytes = 4;
constexpr int kMostStoreLanes = 8;
// For an address that has to be divided out of the indices, as a window's is.
constexpr double kDigitInstructions = 4;
constexpr int kLongestRepeat = 32;

// `position` at the lane `Lane(lanes)` of some vector along the axis.
Expr Lane(int lanes) { return Expr::Index("lane", lanes); }
Expr InVector(const DotShape& shape, Expr position, Axis axis, int lanes) {
  const Expr first = Expr::Index("vector", shape.ExtentOf(axis) / lanes) * lanes;
  return Substitution{{shape.IndexOf(axis), first + Lane(lanes)}}(position);
}

// Each element in memory serves `repeat` lanes.
int VectorLanes(const DotShape& shape, Expr position, Axis axis, int most, int repeat = 1) {
  int lanes = most * repeat;
  for (; lanes > repeat; lanes /= 2) {
    if (!ProvablyDivisible(shape.ExtentOf(axis), lanes)) continue;
    const Expr start = InVector(shape, position, axis, lanes) - Lane(lanes) / repeat;
    if (!start.DependsOn(Lane(lanes)) && ProvablyDivisible(start, lanes / repeat)) break;
  }
  return lanes;
}

// How many neighbours on the axis, up to `most`, have one position, as a block has one scale.
int RepeatOf(const DotShape& shape, Expr position, Axis axis, int most) {
  int repeat = 1;
  while (repeat < most && ProvablyDivisible(shape.ExtentOf(axis), int64_t{2} * repeat) &&
         !InVector(shape, position, axis, 2 * repeat).DependsOn(Lane(2 * repeat)))
    repeat *= 2;
  return repeat;
}

// For each of an operand's elements. The lanes of a vector share what repeats, and what follows
// from the lane's number alone is a constant.
double SharedInstructions(const DotTraits& traits, const DotOperand& operand,
                          const std::vector<bool>& needed) {
  const std::vector<Term>& terms = traits.group.terms;
  std::vector<double> shares(needed.size());
  double count = 0;
  for (size_t id = 0; id < needed.size(); ++id) {
    const Term& term = terms[id];
    if (!needed[id] || term.kind == Term::kConstant || term.kind == Term::kResult) continue;
    for (TermId x : term.operands) shares[id] = std::max(shares[id], shares[x]);
    const bool is_known = term.kind == Term::kPosition &&
                          Substitution{{Lane(operand.lanes), 0}}(
                              InVector(traits.shape, term.position, operand.fast, operand.lanes))
                              .is_constant();
    if (term.kind != Term::kMap && !is_known)
      shares[id] = std::max(
          shares[id], 1.0 / RepeatOf(traits.shape, term.position, operand.fast, operand.lanes));
    const bool only_retypes =
        term.map.to && IsInteger(term.dtype) && terms[term.operands[0]].map.op == ScalarOp::kNibble;
    count += only_retypes ? 0 : shares[id] * (term.kind == Term::kMap ? term.cost() : 1);
  }
  return count;
}

// For how many elements the axis keeps its first step, up to a limit.
int RunAlong(const DotShape& shape, Expr position, Axis axis) {
  const auto at = [&](int index) { return Substitution{{shape.IndexOf(axis), index}}(position); };
  int count = 1;
  while (count < std::min<int64_t>(Typical(shape.ExtentOf(axis)), kLongestRepeat) &&
         at(count) - at(0) == (at(1) - at(0)) * count)
    ++count;
  return count;
}

// `tie` unless the other axis has the shorter steps. A window has the steps of its image, or half
// of them, but for only a few elements.
Axis FasterAxis(const DotShape& shape, Expr position, Axis tie, Axis other) {
  const int64_t first = std::abs(StepAlong(position, shape.IndexOf(tie)));
  const int64_t second = std::abs(StepAlong(position, shape.IndexOf(other)));
  if (first != 0 && second != 0 && std::max(first, second) <= 2) {
    const int longer = RunAlong(shape, position, other) - RunAlong(shape, position, tie);
    if (longer != 0) return longer > 0 ? other : tie;
  }
  return second != 0 && (first == 0 || second < first) ? other : tie;
}

// Whether all the parts of a concat are zeros, but for loads, which it lists. A load that its guard
// keeps out gives zero too.
bool IsLoadsAmidZeros(const Group& group, TermId id, std::vector<TermId>& loads) {
  const Term& term = group.terms[id];
  if (term.kind == Term::kConstant) return term.constant.bits() == 0;
  if (term.kind == Term::kLoad) {
    loads.push_back(id);
    return term.operands.empty();
  }
  if (term.kind != Term::kMap) return false;
  if (term.map.op == ScalarOp::kCopy && term.operands.size() == 1)
    return IsLoadsAmidZeros(group, term.operands[0], loads);
  const bool of_concat = term.map.op == ScalarOp::kSelect && term.node == kNoNode;
  return of_concat && IsLoadsAmidZeros(group, term.operands[1], loads) &&
         IsLoadsAmidZeros(group, term.operands[2], loads);
}

double Instructions(const Group& group, const std::vector<bool>& needed) {
  double count = 0;
  for (size_t id = 0; id < needed.size(); ++id) {
    const Term& term = group.terms[id];
    if (!needed[id] || term.kind == Term::kConstant || term.kind == Term::kResult) continue;
    count += term.kind == Term::kMap ? term.cost() : 1;
  }
  return count;
}

// The 16-bit value that a float32 term only widens, if there is one.
std::optional<TermId> Unwidened(const Group& group, TermId id) {
  const Term& term = group.terms[id];
  if (term.kind != Term::kMap || term.map.to != kF32) return std::nullopt;
  const Term& narrow = group.terms[term.operands[0]];
  return IsNarrowFloat(narrow.dtype) && narrow.is_rounded() ? std::optional(term.operands[0])
                                                            : std::nullopt;
}

// Products of 16-bit values are exact in float32, so tensor cores lose nothing by taking those.
void Unwiden(DotTraits& traits) {
  std::vector<DotOperand> narrowed = traits.operands;
  for (DotOperand& operand : narrowed) {
    const std::optional<TermId> narrow = Unwidened(traits.group, operand.value);
    if (!narrow) return;
    operand.value = *narrow;
    if (traits.group.terms[*narrow].dtype != traits.group.terms[narrowed[0].value].dtype) return;
  }
  traits.dtype = traits.group.terms[narrowed[0].value].dtype;
  traits.operands = std::move(narrowed);
}

// The lanes of a vector must agree on its guard.
int LanesOfLoad(const DotTraits& traits, const Term& load, Axis axis) {
  int lanes = VectorLanes(traits.shape, load.position, axis, kVectorBytes / SizeOf(load.dtype));
  if (load.guard == kNoTerm) return lanes;
  const std::vector<bool> behind = TermsBehind(traits.group, {load.guard});
  for (TermId id = 0; id <= load.guard; ++id) {
    const Expr below = traits.group.terms[id].position;
    while (behind[id] && lanes > 1 &&
           (InVector(traits.shape, below, axis, lanes) / lanes).DependsOn(Lane(lanes)))
      lanes /= 2;
  }
  return lanes;
}

// A strided matrix whose rows all start at multiples of 16 bytes, as a tensor map needs.
std::optional<StridedMatrix> AsMapped(const DotShape& shape, Expr position, DType dtype, Axis slow,
                                      Axis fast) {
  const auto strided = AsStrided(shape, position, slow, fast);
  const int unit = kVectorBytes / SizeOf(dtype);
  if (!strided || strided->stride.range().min < 0 || strided->stride == 0) return std::nullopt;
  const Expr first = Substitution{{shape.batch_index(), 0}}(strided->offset);
  const bool fits = ProvablyDivisible(strided->stride, unit) && ProvablyDivisible(first, unit) &&
                    (strided->offset - first).divisor() % unit == 0 &&
                    (strided->offset - first).range().min >= 0;
  return fits ? strided : std::nullopt;
}

std::optional<StridedMatrix> ForTensorCopies(const DotTraits& traits, const DotOperand& operand) {
  const Term& load = traits.group.terms[operand.copied];
  // Queries and keys are copied whatever their depth, and an empty operand has no map.
  if (load.guard != kNoTerm ||
      (operand.summed == Axis::kDepth && traits.shape.depth.range().min < 1))
    return std::nullopt;
  return AsMapped(traits.shape, load.position, load.dtype, operand.slow(), operand.fast);
}

void DescribeOperand(const DotTraits& traits, DotOperand& operand) {
  const Group& group = traits.group;
  const DotShape& shape = traits.shape;
  const std::vector<bool> behind = TermsBehind(group, {operand.value});
  const auto varies = [&](const Term& term, Axis axis) {
    return shape.ExtentOf(axis) == 1 || term.position.DependsOn(shape.IndexOf(axis)) ||
           !term.operands.empty();
  };
  // A load along only one of the axes, such as a scale, stays in cache.
  const Term* widest = nullptr;
  double most_bytes = 0;
  int repeat = 1;
  for (TermId id = 0; id <= operand.value; ++id) {
    const Term& term = group.terms[id];
    if (!behind[id] || term.kind != Term::kLoad || !varies(term, operand.kept) ||
        !varies(term, operand.summed))
      continue;
    const int own =
        term.operands.empty() ? RepeatOf(shape, term.position, operand.summed, kLongestRepeat) : 1;
    const double bytes = 1.0 * SizeOf(term.dtype) / own;
    operand.loaded_bytes += bytes;
    if (bytes > most_bytes) std::tie(widest, most_bytes, repeat) = std::tuple(&term, bytes, own);
  }
  operand.fast = operand.summed;
  operand.lanes = kVectorBytes / SizeOf(traits.dtype);
  operand.instructions = Instructions(group, behind) + 1;
  if (widest == nullptr) return;
  // Words of several elements lie along the sum, and a vector has several of those.
  const int of_words = VectorLanes(shape, widest->position, operand.summed,
                                   kVectorBytes / SizeOf(widest->dtype), repeat);
  if (repeat > 1 && of_words > repeat && of_words <= kLongestRepeat && widest->guard == kNoTerm) {
    operand.lanes = of_words;
    operand.instructions = SharedInstructions(traits, operand, behind) + 1;
    return;
  }
  operand.fast = FasterAxis(shape, Unwrapped(group, *widest), operand.summed, operand.kept);
  operand.lanes = LanesOfLoad(traits, *widest, operand.fast);

  std::vector<TermId> loads;
  operand.only_moves = IsLoadsAmidZeros(group, operand.value, loads);
  if (operand.only_moves && loads.size() == 1 &&
      operand.lanes * SizeOf(traits.dtype) >= kLeastCopyBytes) {
    operand.copied = loads[0];
    operand.source = Unwrapped(group, group.terms[loads[0]]);
    operand.strided = ForTensorCopies(traits, operand);
    operand.instructions /= operand.lanes;
  }
  const auto addends = widest->position.addends();
  const auto digits = std::ranges::count_if(addends, [&](const Addend& addend) {
    return addend.atom->kind > Atom::kProduct && Expr::Of(addend.atom).DependsOn(shape.k_index());
  });
  operand.instructions += (2 + kDigitInstructions * static_cast<double>(digits)) / operand.lanes;
}

// A tile can be skipped only where all the weights are 0.
void AddWeights(DotTraits& traits) {
  const Group& group = traits.group;
  std::vector<TermId> weights;
  for (const DotProduct& product : traits.products) {
    weights.push_back(group.stages[product.stage].value);
    const std::vector<KeyBound> own = BoundsOfWeight(group, weights.back());
    if (weights.size() == 1) traits.key_bounds = own;
    std::erase_if(traits.key_bounds,
                  [&](const KeyBound& bound) { return std::ranges::count(own, bound) == 0; });
  }
  const auto is_bound = [&](TermId id) {
    return std::ranges::count(traits.key_bounds, id, &KeyBound::condition) > 0;
  };
  traits.score_instructions = Instructions(group, TermsBehind(group, weights, is_bound));
}

void AddStores(DotTraits& traits) {
  const Group& group = traits.group;
  std::vector<TermId> stored;
  bool all_are_matrices = ProvablyDivisible(traits.shape.n, kMostStoreLanes);
  for (size_t i = group.stages.size(); i-- > 0 && group.stages[i].stores_row();) {
    const Stage& stage = group.stages[i];
    if (!stage.keeps.Has(Axis::kN)) {
      traits.stores_statistics = true;
      continue;
    }
    stored.push_back(stage.value);
    traits.stores_results = true;
    traits.store_axis = FasterAxis(traits.shape, stage.position, Axis::kN, Axis::kM);
    const DType dtype = group.terms[stage.value].dtype;
    const int most = std::min(kMostStoreLanes, kVectorBytes / SizeOf(dtype));
    traits.store_lanes = VectorLanes(traits.shape, stage.position, traits.store_axis, most);
    traits.store_instructions += 1 + 3.0 / traits.store_lanes;
    traits.stored_bytes += SizeOf(dtype);
    all_are_matrices &= IsNarrowFloat(dtype) && !stage.scatters() &&
                        AsMapped(traits.shape, stage.position, dtype, Axis::kM, Axis::kN);
  }
  traits.stores_matrices = traits.stores_results && all_are_matrices;
  for (int number : traits.reductions) {
    const Stage& stage = group.stages[number];
    stored.push_back(stage.value);
    traits.epilogue_instructions +=
        FoldCost(stage) +
        (stage.combiner == Combiner::kMaxAndExpSum ? Info(ScalarOp::kExp).approximate_cost : 0);
  }
  // What is the same along a row is computed once for it, and a cast that does not round is free.
  std::vector<bool> counted = TermsBehind(group, stored);
  for (TermId id = 0; id < counted.size(); ++id) {
    const Term& term = group.terms[id];
    const bool is_free = term.kind == Term::kMap && term.map.to && !term.map.rounds();
    traits.loads_for_each_result |= counted[id] && term.kind == Term::kLoad &&
                                    term.axes.Has(Axis::kM) && term.axes.Has(Axis::kN);
    if (is_free || (!term.axes.Has(Axis::kN) && traits.shape.n != 1)) counted[id] = false;
  }
  traits.epilogue_instructions += traits.store_instructions + Instructions(group, counted);
}

}  // namespace

std::optional<StridedMatrix> AsStrided(const DotShape& shape, Expr position, Axis slow, Axis fast) {
  const Expr row = shape.IndexOf(slow);
  const Expr column = shape.IndexOf(fast);
  const Expr offset = Substitution{{row, 0}, {column, 0}}(position);
  const Expr stride =
      row == 0 ? shape.ExtentOf(fast) : Substitution{{row, 1}, {column, 0}}(position)-offset;
  if (position != offset + stride * row + column || stride.DependsOn(shape.batch_index()))
    return std::nullopt;
  return StridedMatrix{offset, stride};
}

DotTraits::DotTraits(const Group& group) : group(group), shape(*group.dot) {
  using enum Axis;
  const auto number = [&](TermId value, Axis kept, Axis summed) {
    const auto found = std::ranges::find_if(operands, [&](const DotOperand& known) {
      return known.value == value && known.kept == kept && known.summed == summed;
    });
    const auto place = static_cast<int>(found - operands.begin());
    if (found == operands.end()) operands.push_back({value, kept, summed});
    return place;
  };
  for (int i = 0; i < group.stages.size(); ++i) {
    const Stage& stage = group.stages[i];
    if (stage.reduces_columns()) reductions.push_back(i);
    if (stage.reduces_matrix()) matrix_reductions.push_back(i);
    if (stage.kind != Stage::kDot) continue;
    dtype = group.terms[stage.right].dtype;
    if (stage.gives_scores()) {
      scores.push_back({i, number(stage.value, kM, kDepth), number(stage.right, kK, kDepth)});
      continue;
    }
    if (stage.folds.Has(kDepth)) {
      head_start = {{i, number(stage.value, kM, kDepth), number(stage.right, kN, kDepth)},
                    MatchHeadStart(group).value()};
      continue;
    }
    softmax = MatchSoftmax(group, stage.value);
    products.push_back({i, is_chain() ? DotProduct::kInRegisters : number(stage.value, kM, kK),
                        number(stage.right, kN, kK)});
  }
  if (softmax) {
    key_bounds = BoundsOfScore(group, softmax->score);
    last_key = LastKeyOfScore(group, softmax->score);
    std::vector<TermId> roots = {softmax->score};
    if (softmax->undropped != kNoTerm) roots.push_back(group.stages[products[0].stage].value);
    const auto is_softmax = [&](TermId id) { return id == softmax->undropped; };
    score_instructions = Instructions(group, TermsBehind(group, roots, is_softmax));
  } else if (is_chain()) {
    AddWeights(*this);
  }
  if (!is_chain()) Unwiden(*this);
  for (DotOperand& operand : operands) DescribeOperand(*this, operand);
  needs_whole_rows = !reductions.empty() && NeedsWholeRows(group);
  AddStores(*this);

  bytes = static_cast<double>(TotalBytes(group.inputs) + TotalBytes(group.outputs));
}

std::vector<std::vector<int>> DotTraits::ReductionsByPass() const {
  std::vector<std::vector<int>> passes(kMaxPasses);
  for (int number : reductions) passes[group.stages[number].pass].push_back(number);
  std::erase(passes, std::vector<int>());
  return passes;
}

}  // namespace cinn_like
