#include "passes/analysis/dot_traits.h"

#include <algorithm>

#include "passes/analysis/row_traits.h"
#include "passes/analysis/unwrapped.h"
#include "passes/group/dot_group.h"

namespace cinn_like {
namespace {

// The fewest bytes that an asynchronous copy takes, and the most results in a staged vector.
constexpr int kLeastCopyBytes = 4;
constexpr int kMostStoreLanes = 8;
// For an address that has to be divided out of the indices, as a window's is.
constexpr double kDigitInstructions = 4;

// `position` at the lane `Lane(lanes)` of some vector along the axis.
Expr Lane(int lanes) { return Expr::Index("lane", lanes); }
Expr InVector(const DotShape& shape, Expr position, DotAxis axis, int lanes) {
  const Expr first = Expr::Index("vector", ExtentOf(shape, axis) / lanes) * lanes;
  return Substitution{{IndexOf(shape, axis), first + Lane(lanes)}}(position);
}

int VectorLanes(const DotShape& shape, Expr position, DotAxis axis, int most) {
  int lanes = most;
  for (; lanes > 1; lanes /= 2) {
    if (!ProvablyDivisible(ExtentOf(shape, axis), lanes)) continue;
    const Expr start = InVector(shape, position, axis, lanes) - Lane(lanes);
    if (!start.DependsOn(Lane(lanes)) && ProvablyDivisible(start, lanes)) break;
  }
  return lanes;
}

// `tie` unless the other axis has the shorter steps.
DotAxis FasterAxis(const DotShape& shape, Expr position, DotAxis tie, DotAxis other) {
  const int64_t first = std::abs(StepAlong(position, IndexOf(shape, tie)));
  const int64_t second = std::abs(StepAlong(position, IndexOf(shape, other)));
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
    const ScalarOpInfo& info = Info(term.map.op);
    count += term.kind != Term::kMap ? 1 : term.map.approximate ? info.approximate_cost : info.cost;
  }
  return count;
}

// The 16-bit value that a float32 term only widens, if there is one.
std::optional<TermId> Unwidened(const Group& group, TermId id) {
  const Term& term = group.terms[id];
  if (term.kind != Term::kMap || term.map.to != kF32) return std::nullopt;
  const Term& narrow = group.terms[term.operands[0]];
  const bool is_rounded = narrow.kind == Term::kLoad || narrow.map.rounds();
  return IsNarrowFloat(narrow.dtype) && is_rounded ? std::optional(term.operands[0]) : std::nullopt;
}

// Products of 16-bit values are exact in float32, so tensor cores lose nothing by taking those.
void Unwiden(DotProfile& profile) {
  std::vector<DotOperand> narrowed = profile.operands;
  for (DotOperand& operand : narrowed) {
    const std::optional<TermId> narrow = Unwidened(profile.group, operand.value);
    if (!narrow) return;
    operand.value = *narrow;
    if (profile.group.terms[*narrow].dtype != profile.group.terms[narrowed[0].value].dtype) return;
  }
  profile.dtype = profile.group.terms[narrowed[0].value].dtype;
  profile.operands = std::move(narrowed);
}

// The lanes of a vector must agree on its guard.
int LanesOfLoad(const DotProfile& profile, const Term& load, DotAxis axis) {
  int lanes = VectorLanes(profile.shape, load.position, axis, kVectorBytes / SizeOf(load.dtype));
  if (load.guard == kNoTerm) return lanes;
  const std::vector<bool> behind = TermsBehind(profile.group, load.guard);
  for (TermId id = 0; id <= load.guard; ++id) {
    const Expr below = profile.group.terms[id].position;
    while (behind[id] && lanes > 1 &&
           (InVector(profile.shape, below, axis, lanes) / lanes).DependsOn(Lane(lanes)))
      lanes /= 2;
  }
  return lanes;
}

std::optional<StridedMatrix> ForTensorCopies(const DotProfile& profile, const DotOperand& operand) {
  const Term& load = profile.group.terms[operand.copied];
  const auto strided = AsStrided(profile.shape, load.position, operand.slow(), operand.fast);
  const int unit = kVectorBytes / SizeOf(load.dtype);
  if (load.guard != kNoTerm || !strided || strided->stride.range().min < 0 || strided->stride == 0)
    return std::nullopt;
  // Queries and keys are copied whatever their depth, and an empty operand has no map.
  if (operand.summed == DotAxis::kDepth && profile.shape.depth.range().min < 1) return std::nullopt;
  const Expr first = Substitution{{profile.shape.batch_index(), 0}}(strided->offset);
  const bool fits = ProvablyDivisible(strided->stride, unit) && ProvablyDivisible(first, unit) &&
                    (strided->offset - first).divisor() % unit == 0 &&
                    (strided->offset - first).range().min >= 0;
  return fits ? strided : std::nullopt;
}

void DescribeOperand(const DotProfile& profile, DotOperand& operand) {
  const Group& group = profile.group;
  const DotShape& shape = profile.shape;
  const std::vector<bool> behind = TermsBehind(group, operand.value);
  const auto varies = [&](const Term& term, DotAxis axis) {
    return ExtentOf(shape, axis) == 1 || term.position.DependsOn(IndexOf(shape, axis)) ||
           !term.operands.empty();
  };
  // A load along only one of the axes, such as a scale, stays in cache.
  const Term* widest = nullptr;
  for (TermId id = 0; id <= operand.value; ++id) {
    const Term& term = group.terms[id];
    if (!behind[id] || term.kind != Term::kLoad || !varies(term, operand.kept) ||
        !varies(term, operand.summed))
      continue;
    operand.loaded_bytes += SizeOf(term.dtype);
    if (widest == nullptr || SizeOf(term.dtype) > SizeOf(widest->dtype)) widest = &term;
  }
  operand.fast = operand.summed;
  operand.lanes = kVectorBytes / SizeOf(profile.dtype);
  operand.instructions = Instructions(group, behind) + 1;
  if (widest == nullptr) return;
  operand.fast = FasterAxis(shape, widest->position, operand.summed, operand.kept);
  operand.lanes = LanesOfLoad(profile, *widest, operand.fast);

  std::vector<TermId> loads;
  if (IsLoadsAmidZeros(group, operand.value, loads) && loads.size() == 1 &&
      operand.lanes * SizeOf(profile.dtype) >= kLeastCopyBytes) {
    operand.copied = loads[0];
    operand.source = Unwrapped(group, group.terms[loads[0]]);
    operand.strided = ForTensorCopies(profile, operand);
    operand.instructions /= operand.lanes;
  }
  const auto addends = widest->position.addends();
  const auto digits = std::count_if(addends.begin(), addends.end(), [&](const Addend& addend) {
    return addend.atom->kind > Atom::kProduct && Expr::Of(addend.atom).DependsOn(shape.k_index());
  });
  operand.instructions += (2 + kDigitInstructions * static_cast<double>(digits)) / operand.lanes;
}

void AddStores(DotProfile& profile) {
  const Group& group = profile.group;
  std::vector<bool> needed(group.terms.size());
  for (size_t i = group.stages.size(); i-- > 0 && group.stages[i].kind == Stage::kStore;) {
    const Stage& stage = group.stages[i];
    const std::vector<bool> behind = TermsBehind(group, stage.value);
    for (size_t id = 0; id < needed.size(); ++id) needed[id] = needed[id] || behind[id];
    profile.store_axis = FasterAxis(profile.shape, stage.position, DotAxis::kN, DotAxis::kM);
    const int most =
        std::min(kMostStoreLanes, kVectorBytes / SizeOf(group.terms[stage.value].dtype));
    profile.store_lanes = VectorLanes(profile.shape, stage.position, profile.store_axis, most);
    profile.epilogue_instructions += 1 + 3.0 / profile.store_lanes;
  }
  profile.epilogue_instructions += Instructions(group, needed);
}

}  // namespace

Expr ExtentOf(const DotShape& shape, DotAxis axis) {
  return std::array{shape.m, shape.n, shape.k, shape.depth}[static_cast<int>(axis)];
}

Expr IndexOf(const DotShape& shape, DotAxis axis) {
  constexpr std::array kIndices = {&DotShape::m_index, &DotShape::n_index, &DotShape::k_index,
                                   &DotShape::depth_index};
  return (shape.*kIndices[static_cast<int>(axis)])();
}

int TileExtentOf(const DotShape& shape, const Tiling& tiling, DotAxis axis) {
  if (axis == DotAxis::kDepth) return static_cast<int>(DivideUp(shape.depth.range().max, 16) * 16);
  return std::array{tiling.m, tiling.n, tiling.k}[static_cast<int>(axis)];
}

std::optional<StridedMatrix> AsStrided(const DotShape& shape, Expr position, DotAxis slow,
                                       DotAxis fast) {
  const Expr row = IndexOf(shape, slow);
  const Expr column = IndexOf(shape, fast);
  const Expr offset = Substitution{{row, 0}, {column, 0}}(position);
  const Expr stride =
      row == 0 ? ExtentOf(shape, fast) : Substitution{{row, 1}, {column, 0}}(position)-offset;
  if (position != offset + stride * row + column || stride.DependsOn(shape.batch_index()))
    return std::nullopt;
  return StridedMatrix{offset, stride};
}

DotProfile::DotProfile(const Group& group)
    : group(group), shape(*group.dot), dtype(group.terms[group.stages[0].right].dtype) {
  using enum DotAxis;
  const auto number = [&](TermId value, DotAxis kept, DotAxis summed) {
    const auto found = std::find_if(operands.begin(), operands.end(), [&](const DotOperand& known) {
      return known.value == value && known.kept == kept && known.summed == summed;
    });
    const auto place = static_cast<int>(found - operands.begin());
    if (found == operands.end()) operands.push_back({value, kept, summed});
    return place;
  };
  for (int i = 0; i < group.stages.size(); ++i) {
    const Stage& stage = group.stages[i];
    if (stage.kind == Stage::kScores)
      scores = {i, number(stage.value, kM, kDepth), number(stage.right, kK, kDepth)};
    if (stage.kind != Stage::kDot) continue;
    products.push_back({i, attends() ? DotProduct::kInRegisters : number(stage.value, kM, kK),
                        number(stage.right, kN, kK)});
    if (!attends()) continue;
    key_bounds = FindKeyBounds(group, stage.value);
    score_instructions = Instructions(group, TermsBehind(group, stage.value));
  }
  if (!attends()) Unwiden(*this);
  for (DotOperand& operand : operands) DescribeOperand(*this, operand);
  AddStores(*this);
  for (const Operand& input : group.inputs) bytes += static_cast<double>(input.bytes);
  for (const Operand& output : group.outputs) bytes += static_cast<double>(output.bytes);
}

}  // namespace cinn_like
