#include "passes/analysis/row_traits.h"

#include <algorithm>
#include <bit>

#include "absl/container/flat_hash_map.h"
#include "hlir/indexing.h"

namespace cinn_like {
namespace {

constexpr int64_t kInteriorPoint = 60;
// A warp's vectors take about this many steps together.
constexpr int64_t kCreepingSteps = 256;
// So few interleaved streams still use all of each burst, through the cache.
constexpr int kMostInterleaved = 4;
// Instructions for each element of a reduction that keeps several values.
constexpr int kTupleCost = 5;
// For each element and each doubling of the least values that it is sorted among.
constexpr int kExchangeCost = 9;
// An access with less than this share of the traffic does not decide a vector width.
constexpr double kSignificantShare = 1.0 / 32;

size_t InputNumber(const Group& group, NodeId node) {
  return std::ranges::lower_bound(group.inputs, node, {}, &Operand::node) - group.inputs.begin();
}

int RegistersOf(DType type) { return SizeOf(type) > 4 ? 2 : 1; }
int FirstPass(const Term& term) { return std::countr_zero(term.passes); }

// `allows(access, lanes)` is asked only of accesses that `varies` along the axis.
template <typename Varies, typename Allows>
int WidestVector(const RowTraits& traits, const Varies& varies, const Allows& allows) {
  double total = 0;
  for (const Access& access : traits.accesses) total += varies(access) ? access.bytes : 0;
  // Going by the widest type keeps each warp's request dense for all of them.
  int widest = 0;
  for (const Access& access : traits.accesses) {
    if (varies(access) && access.bytes >= total * kSignificantShare)
      widest = std::max(widest, access.element_bytes);
  }
  for (int lanes = kVectorBytes / (widest == 0 ? 4 : widest); lanes > 1; lanes /= 2) {
    double allowed = 0;
    for (const Access& access : traits.accesses) {
      if (allowed * 2 < total && varies(access) && allows(access, lanes)) allowed += access.bytes;
    }
    if (allowed * 2 >= total) return lanes;
  }
  return 1;
}

// How far the position moves in a step, over many of them.
double MeanStep(Expr position, Expr symbol) {
  if (!position.DependsOn(symbol)) return 0;
  const int64_t steps = std::clamp<int64_t>(Typical(symbol.atom()->b) - 1, 1, kCreepingSteps);
  const auto at = [&](int64_t index) { return Substitution{{symbol, index}}(position).hint(); };
  return static_cast<double>(std::abs(at(steps) - at(0))) / static_cast<double>(steps);
}

bool Creeps(Expr position, Expr symbol, int64_t first_step) {
  return first_step == 0 && position.DependsOn(symbol) && MeanStep(position, symbol) <= 1;
}

// Whether the rows that a thread takes together read different elements.
bool MovesWithRows(const Group& group, Expr position) {
  return StepAlong(position, group.row()) != 0 || MeanStep(position, group.row()) != 0;
}

void AddAccesses(RowTraits& traits) {
  const Group& group = traits.group;
  const Expr row = group.row();
  absl::flat_hash_map<std::pair<Expr, int>, size_t> place;
  const auto at = [&](Expr position, Expr length, DType type, double bytes) -> Access& {
    const auto [found, added] =
        place.try_emplace(std::pair(position, SizeOf(type)), traits.accesses.size());
    if (added) {
      Access& access = traits.accesses.emplace_back(
          Access{.position = position,
                 .length = length,
                 .element_bytes = SizeOf(type),
                 .varies_by_row = MovesWithRows(group, position),
                 .row_step = StepAlong(position, row, group.length == 1 ? kMostInterleaved : 1),
                 .inner_step = StepAlong(position, Group::Inner(length))});
      access.creeps_along_rows = Creeps(position, row, access.row_step);
      access.creeps_along_inner = Creeps(position, Group::Inner(length), access.inner_step);
    }
    traits.accesses[found->second].bytes += bytes;
    return traits.accesses[found->second];
  };
  // An input's bytes are shared out among its loads by how many points each visits.
  const auto visits = [&](const Term& term) {
    return TypicalCount(term.length) *
           static_cast<double>(term.varies_by_row() ? Typical(group.rows) : 1);
  };
  std::vector<double> all_visits(group.inputs.size());
  for (const Term& term : group.terms) {
    if (term.kind == Term::kLoad) all_visits[InputNumber(group, term.node)] += visits(term);
  }
  for (const Term& term : group.terms) {
    if (term.kind != Term::kLoad) continue;
    const size_t input = InputNumber(group, term.node);
    const double share = visits(term) / all_visits[input];
    Access& access =
        at(group.slides_over == kNoNode ? term.position : Unwrapped(group, term), term.length,
           term.dtype, share * static_cast<double>(group.inputs[input].bytes));
    ++access.loads;
    access.slides = term.node == group.slides_over;
  }
  for (const Stage& stage : group.stages) {
    if (!stage.stores_row()) continue;
    const DType type = group.terms[stage.value].dtype;
    const int64_t step = stage.visits_segments() ? group.segment : 1;
    int64_t stored = Typical(group.rows * stage.length / step);
    // Distinct updates write each element of their table at most once, and the rest are dropped.
    if (stage.scatters() && !stage.in_order)
      stored = std::min(stored - 1, stage.position.range().max) + 1;
    ++at(stage.position, stage.length, type, static_cast<double>(stored * SizeOf(type))).stores;
  }
  for (const Access& access : traits.accesses) {
    traits.bytes += access.bytes;
    const bool along_rows = std::abs(access.row_step) == 1;
    const bool along_inner = std::abs(access.inner_step) == 1;
    if (along_rows && !along_inner) traits.bytes_along_rows += access.bytes;
    if (along_inner && !along_rows) traits.bytes_along_inner += access.bytes;
  }
}

void AddDigits(RowTraits& traits) {
  const Group& group = traits.group;
  const std::vector<Expr> positions =
      group.slides_over == kNoNode ? group.Positions() : WithLoadsUnwrapped(group).Positions();
  ForEachIndexAtom(positions, [&](const Atom* atom) {
    if (atom->kind != Atom::kDiv && atom->kind != Atom::kMod) return;
    const Expr digit = Expr::Of(atom);
    const auto along = std::ranges::find_if(group.stages, [&](const Stage& stage) {
      return digit.DependsOn(Group::Inner(stage.length));
    });
    // In 64 bits, a shift or a mask, or a multiplication by a reciprocal.
    const double instructions = !atom->b.is_constant()                           ? 6
                                : std::has_single_bit<uint64_t>(atom->b.value()) ? 2
                                                                                 : 4;
    traits.digits.push_back({digit.DependsOn(group.row()),
                             along == group.stages.end() ? 1 : along->length, atom->b,
                             instructions});
  });
}

Sweep& SweepOf(RowTraits& traits, Expr length) {
  const auto longer = [](const Sweep& sweep, Expr other) { return IsShorter(other, sweep.length); };
  const auto place = std::lower_bound(traits.sweeps.begin(), traits.sweeps.end(), length, longer);
  return place != traits.sweeps.end() && place->length == length
             ? *place
             : *traits.sweeps.insert(place, {length});
}

// For each term, whether it differs between `count` neighbouring rows, or points of the inner axis.
std::vector<bool> VariesWithin(const Group& group, Axis axis, Expr count) {
  std::vector<bool> varies(group.terms.size(), true);
  const Expr within = Expr::Index("within", count);
  for (size_t id = 0; count != 1 && id < varies.size(); ++id) {
    const Term& term = group.terms[id];
    const Expr extent = axis == Axis::kRow ? group.rows : term.length;
    const Expr symbol = axis == Axis::kRow ? group.row() : Group::Inner(extent);
    const Expr point = Expr::Index("stretch", extent / count) * count + within;
    const bool is_result = term.kind == Term::kResult && axis == Axis::kRow;
    varies[id] = term.axes.Has(axis) && symbol != 0 &&
                 (Substitution{{symbol, point}}(term.position).DependsOn(within) || is_result ||
                  term.guard != kNoTerm ||
                  std::ranges::any_of(term.operands, [&](TermId x) { return varies[x]; }));
  }
  return varies;
}

void AddTerms(RowTraits& traits) {
  const Group& group = traits.group;
  const std::vector<bool> in_segment = VariesWithin(group, Axis::kInner, group.segment);
  const std::vector<bool> in_run = VariesWithin(group, Axis::kRow, group.stages[0].ragged_width);
  int first_streaming = kMaxPasses;
  for (const Term& term : group.terms) {
    if (IsStreamed(group, term)) first_streaming = std::min(first_streaming, FirstPass(term));
  }
  for (const Term& term : group.terms) {
    if (term.length == 1 && !term.varies_by_row()) {
      traits.thread_cost += CostOf(term);
      continue;
    }
    Sweep& sweep = SweepOf(traits, term.length);
    ++sweep.terms;
    sweep.cost += CostOf(term);
    const bool stays =
        term.kind == Term::kLoad && term.operands.empty() && !MovesWithRows(group, term.position);
    const auto id = &term - group.terms.data();
    if (!term.varies_by_row() || stays || !in_run[id]) {
      sweep.shared_cost += CostOf(term);
    } else if (term.length != 1 && !in_segment[id]) {
      sweep.segment_cost += CostOf(term);
    }
    sweep.recomputed_cost += CostOf(term) * (term.length == 1 ? 1 : std::popcount(term.passes));
    if (!IsStreamed(group, term)) continue;
    if (FirstPass(term) == first_streaming) sweep.loaded_bytes += SizeOf(term.dtype);
    if (IsKeptInShared(group, term)) sweep.kept_bytes += SizeOf(term.dtype);
    if (traits.bytes_along_rows > 0 && IsTransposed(group, term)) {
      sweep.transposed_bytes += SizeOf(term.dtype) * std::popcount(term.passes);
    }
  }
}

void AddStages(RowTraits& traits) {
  uint32_t reducing = 0;
  for (const Stage& stage : traits.group.stages) {
    if (stage.finishes()) continue;
    Sweep& sweep = SweepOf(traits, stage.length);
    sweep.terms += stage.least != 0 ? FoldCost(stage) / 3 + 1 : 1;
    sweep.passes |= stage.runs_on_demand() ? stage.reading_passes : 1U << stage.pass;
    sweep.cost += FoldCost(stage);
    sweep.recomputed_cost += FoldCost(stage);
    (stage.kind == Stage::kScan ? traits.scans : traits.segment_reductions) +=
        std::popcount(stage.reading_passes);
    if (stage.kind != Stage::kReduce || stage.runs_on_demand()) continue;
    const auto values =
        static_cast<int>(stage.least != 0      ? std::bit_ceil<uint64_t>(stage.least.value())
                         : FoldCost(stage) > 1 ? 3
                                               : 1);
    const int state = values * RegistersOf(traits.group.terms[stage.value].dtype);
    (stage.columns > 1 ? sweep.column_state : traits.row_state) += state;
    if (stage.reduces_row()) reducing |= 1U << stage.pass;
  }
  traits.reducing_passes = std::popcount(reducing);
}

// What each point carries from one pass to a later one.
void AddLiveValues(RowTraits& traits) {
  const Group& group = traits.group;
  std::vector<int> last_use(group.terms.size());
  for (const Term& term : group.terms) {
    if (term.passes == 0) continue;
    for (TermId operand : term.operands)
      last_use[operand] = std::max(last_use[operand], FirstPass(term));
  }
  for (const Stage& stage : group.stages) {
    for (TermId root : stage.Roots()) last_use[root] = std::max(last_use[root], stage.pass);
  }
  // A selection keeps its ranks in memory.
  for (const Stage& stage : group.stages) {
    if (stage.kind == Stage::kSelect)
      last_use[stage.value] = std::min(last_use[stage.value], stage.pass);
  }
  absl::flat_hash_map<std::pair<Expr, int>, int> live;
  for (size_t id = 0; id < group.terms.size(); ++id) {
    const Term& term = group.terms[id];
    for (int pass = FirstPass(term); term.length != 1 && pass < last_use[id]; ++pass) {
      int& most = SweepOf(traits, term.length).live_registers;
      most = std::max(most, live[{term.length, pass}] += RegistersOf(term.dtype));
    }
  }
  for (Residence residence : {Residence::kRegisters, Residence::kShared, Residence::kStreamed}) {
    const std::vector<Operand> traffic = InputTraffic(group, residence);
    for (size_t i = 0; i < traffic.size(); ++i) {
      traits.reread_bytes[static_cast<int>(residence)] +=
          static_cast<double>(traffic[i].bytes - group.inputs[i].bytes);
    }
  }
}

}  // namespace

RowTraits::RowTraits(const Group& group) : group(group), sweeps(1) {
  AddAccesses(*this);
  AddDigits(*this);
  AddTerms(*this);
  AddStages(*this);
  if (group.passes > 1) AddLiveValues(*this);
}

int RowTraits::VectorAlongRows() const {
  const Expr row = group.row();
  return WidestVector(
      *this,
      [&](const Access& access) {
        return group.length == 1 ? access.position.DependsOn(row) : std::abs(access.row_step) == 1;
      },
      [&](const Access& access, int lanes) {
        const Expr first = Expr::Index("vector", group.rows / lanes) * lanes;
        return Typical(group.rows) >= lanes && FormsVector(access.position, row, first, lanes);
      });
}

int RowTraits::VectorAlongInner() const {
  return WidestVector(
      *this,
      [&](const Access& access) {
        // A few sorted results do not decide for the row that they come from.
        const bool is_few = std::ranges::count(group.stages, access.length, &Stage::least) > 0 &&
                            access.length != group.length;
        return std::abs(access.inner_step) == 1 && !is_few;
      },
      [&](const Access& access, int lanes) {
        const Expr length = access.length;
        const Expr first =
            Expr::Index("vector", length / lanes) * lanes + HeadOfRow(group.row(), length, lanes);
        return Typical(length) >= lanes &&
               FormsVector(access.position, Group::Inner(length), first, lanes);
      });
}

double CostOf(const Term& term) {
  if (term.kind == Term::kMap) return term.cost() * RegistersOf(term.dtype);
  if (term.kind == Term::kResult) return term.position.is_constant() ? 0 : 4;
  if (term.kind == Term::kConstant || term.kind == Term::kStaged) return 0;
  return term.kind == Term::kIndex ? 5 : 1;
}

const Sharing& RowTraits::SharingAmong(int rows) const {
  if (const auto found = sharing_.find(rows); found != sharing_.end()) return found->second;
  return sharing_.try_emplace(rows, WithLoadsUnwrapped(group), rows).first->second;
}

int FoldCost(const Stage& stage) {
  using enum Combiner;
  if (stage.kind == Stage::kScan) return 2;
  if (stage.kind == Stage::kReduce && stage.least != 0)
    return std::max<int>(kExchangeCost * std::bit_width<uint64_t>(stage.least.value() - 1), 4);
  const bool is_tuple =
      FieldCount(stage.combiner) > 1 || stage.combiner == kArgMax || stage.combiner == kArgMin;
  return is_tuple ? kTupleCost : 1;
}

int64_t StepAlong(Expr position, Expr symbol, int reach) {
  if (!position.DependsOn(symbol)) return 0;
  const auto through_digits = [&](const Addend& addend) {
    return addend.atom->kind != Atom::kSymbol && Expr::Of(addend.atom).DependsOn(symbol);
  };
  const auto addends = position.addends();
  if (std::ranges::none_of(addends, through_digits))
    return std::ranges::find(addends, symbol.atom(), &Addend::atom)->coefficient;
  const int64_t extent = std::max<int64_t>(Typical(symbol.atom()->b), 2);
  const auto at = [&](int64_t index) {
    return Substitution{{symbol, index % extent}}(position).hint();
  };
  // A multiple of every small digit's size, so that the first step carries into none.
  const int64_t from = extent > 2 * kInteriorPoint ? kInteriorPoint : 0;
  const int64_t origin = at(from);
  int64_t step = at(from + 1) - origin;
  for (int k = 2; k <= reach && std::abs(step) > 1; ++k) {
    if (const int64_t other = at(from + k) - origin; other != 0 && std::abs(other) < std::abs(step))
      step = other;
  }
  return step;
}

bool FormsVector(Expr position, Expr symbol, Expr first, int lanes) {
  const Expr from = Substitution{{symbol, first}}(position);
  const Expr to = Substitution{{symbol, first + (lanes - 1)}}(position);
  if (from == to) return true;
  if (to == from + (lanes - 1)) return ProvablyDivisible(from, lanes);
  return from == to + (lanes - 1) && ProvablyDivisible(to, lanes);
}

bool IsStreamed(const Group& group, const Term& term) {
  if (term.kind != Term::kLoad || term.passes == 0) return false;
  if ((term.length == 1 && group.length != 1) || (!term.varies_by_row() && group.rows != 1))
    return false;
  const bool gathered = !term.operands.empty();
  const int64_t elements = group.inputs[InputNumber(group, term.node)].bytes / SizeOf(term.dtype);
  return gathered || elements * 2 / Typical(group.rows) >= Typical(term.length);
}

bool IsKeptInShared(const Group& group, const Term& term) {
  return term.length != 1 && std::popcount(term.passes) > 1 && IsStreamed(group, term);
}

bool IsTransposed(const Group& group, const Term& term) {
  return term.length != 1 && term.operands.empty() && term.guard == kNoTerm &&
         IsStreamed(group, term) && StepAlong(term.position, group.row()) == 1;
}

std::vector<Operand> InputTraffic(const Group& group, Residence residence) {
  std::vector<Operand> traffic = group.inputs;
  if (group.passes == 1) return traffic;
  std::vector<uint32_t> reading(traffic.size());
  for (const Term& term : group.terms) {
    if (!IsStreamed(group, term)) continue;
    const int pass = residence == Residence::kRegisters ? term.ready : FirstPass(term);
    reading[InputNumber(group, term.node)] |=
        residence == Residence::kStreamed ? term.passes : 1U << pass;
  }
  for (size_t i = 0; i < traffic.size(); ++i)
    traffic[i].bytes *= std::max(std::popcount(reading[i]), 1);
  return traffic;
}

}  // namespace cinn_like
