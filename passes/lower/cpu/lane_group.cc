#include "passes/lower/cpu/lane_group.h"

#include <algorithm>

#include "passes/schedule/cpu/cpu_cost.h"
#include "passes/schedule/profile.h"
#include "passes/schedule/unwrapped.h"

namespace cinn_like::cpu {

using kir::Id;
using kir::Opcode;

Substitution SymbolsAt(const Spot& row, const Spot& inner) {
  Substitution here;
  for (const Spot* spot : {&row, &inner}) {
    for (const auto& [symbol, value] : spot->symbols) {
      if (!symbol.is_constant()) here.Replace(symbol, value);
    }
  }
  return here;
}

LanePoint::LanePoint(const LaneGroup& group, const Spot& row, const Spot& inner,
                     const RowResults& results)
    : TermValues(group.context(), group.group(), SymbolsAt(row, inner)),
      lane_group_(&group),
      results_(&results),
      inner_(inner.index),
      inner_mask_(group.builder().Below(inner.excess, 0)),
      mask_(group.builder().Both(group.builder().Below(row.excess, 0), inner_mask_)) {}

// A row that does not exist may fold anything, since nothing stores its result.
Contribution LanePoint::ContributionTo(const Stage& stage) {
  return {Value(stage.value), inner_mask_, inner_};
}

Id LanePoint::Exists(const Term& term) const {
  return lane_group_->Varies(term) ? mask_ : kir::kNone;
}

Id LanePoint::Result(const Term& term) const { return ResultOf(context(), *results_, term); }

LaneGroup::LaneGroup(LoweringContext& context, const Group& group, const CpuSchedule& schedule)
    : context_(context), original_(group), schedule_(schedule), group_(group) {
  for (Term& term : group_.terms) {
    if (term.kind == Term::kLoad) term.position = Unwrapped(group, term);
  }
  if (schedule.lanes_across_rows) WriteInRuns(group.row(), group.rows);
  for (const Stage& stage : group.stages) {
    if (!schedule.lanes_across_rows) WriteInRuns(Group::Inner(stage.length), stage.length);
  }
  for (const Term& term : group_.terms) {
    const bool on_the_axis = schedule.lanes_across_rows ? term.varies_by_row : term.length != 1;
    bool varies = on_the_axis && (term.kind == Term::kResult ||
                                  (term.kind != Term::kIndex && !term.position.is_constant() &&
                                   term.position.DependsOn(RunsOf(term.length).within)));
    for (TermId operand : term.operands) varies = varies || varies_[operand];
    varies_.push_back(varies || (term.guard != kNoTerm && varies_[term.guard]));
  }
}

void LaneGroup::WriteInRuns(Expr symbol, Expr extent) {
  if (runs_.contains(extent)) return;
  std::vector<Expr*> places;
  for (Term& term : group_.terms) places.push_back(&term.position);
  for (Stage& stage : group_.stages) places.push_back(&stage.position);
  std::erase_if(places,
                [&](Expr* place) { return symbol.is_constant() || !place->DependsOn(symbol); });
  std::vector<Expr> positions;
  positions.reserve(places.size());
  for (const Expr* place : places) positions.push_back(*place);
  const Runs& runs =
      runs_.try_emplace(extent, extent, RunLength(positions, symbol, extent, builder().lanes()))
          .first->second;
  if (places.empty()) return;
  Substitution in_runs{{symbol, runs.index()}};
  for (Expr* place : places) *place = in_runs(*place);
}

const Runs& LaneGroup::RunsOf(Expr length) const {
  return runs_.at(schedule_.lanes_across_rows ? group_.rows : length);
}

std::vector<Expr> LaneGroup::LengthsIn(int pass) const {
  std::vector<Expr> lengths;
  for (const Stage& stage : group_.stages) {
    if (stage.kind != Stage::kFinish && stage.pass == pass &&
        std::ranges::count(lengths, stage.length) == 0)
      lengths.push_back(stage.length);
  }
  std::ranges::sort(lengths, IsShorter);
  return lengths;
}

std::vector<int> LaneGroup::StagesIn(int pass, Expr length) const {
  std::vector<int> stages;
  for (int i = 0; i < group_.stages.size(); ++i) {
    const Stage& stage = group_.stages[i];
    if (stage.kind != Stage::kFinish && stage.pass == pass && stage.length == length)
      stages.push_back(i);
  }
  return stages;
}

std::vector<int> LaneGroup::ReductionsIn(int pass) const {
  std::vector<int> stages;
  for (int i = 0; i < group_.stages.size(); ++i) {
    if (group_.stages[i].kind == Stage::kReduce && group_.stages[i].pass == pass)
      stages.push_back(i);
  }
  return stages;
}

Accumulator LaneGroup::NewAccumulator(int stage) const {
  const Stage& reduction = group_.stages[stage];
  return {builder(), reduction.combiner, group_.terms[reduction.value].dtype};
}

void LaneGroup::Hoist(int pass, Expr length, const Spot& row, const Spot& inner,
                      const RowResults& results) const {
  LanePoint point(*this, row, inner, results);
  for (TermId id = 0; id < group_.terms.size(); ++id) {
    const Term& term = group_.terms[id];
    if ((term.passes >> pass & 1) != 0 && !varies_[id] &&
        (term.length == length || term.length == 1))
      point.Value(id);
  }
}

void LaneGroup::Prefetch(Expr length, const Spot& row, const Spot& inner) const {
  Substitution here = SymbolsAt(row, inner);
  Substitution first_lane{{builder().lane(), 0}};
  const Expr slot = first_lane((schedule_.lanes_across_rows ? row : inner).slot);
  for (TermId id = 0; id < group_.terms.size(); ++id) {
    const Term& term = group_.terms[id];
    if (term.length != length || (term.passes & 1) == 0 || !term.operands.empty() ||
        !IsStreamed(original_, original_.terms[id]) ||
        slot.constant_part() * SizeOf(term.dtype) % kCacheLineBytes != 0)
      continue;
    builder().Emit({.opcode = Opcode::kPrefetch,
                    .buffer = context_.buffers.at(term.node),
                    .index = first_lane(here(term.position))});
  }
}

void LaneGroup::Parallel(Expr count, absl::FunctionRef<void(Expr)> body) const {
  kir::Kernel& kernel = builder().kernel();
  builder().Parallel("task", count, [&](Expr task) {
    const size_t first = kernel.instructions.size();
    body(task);
    bool streams = false;
    for (size_t id = first; schedule_.streams && id < kernel.instructions.size(); ++id) {
      kir::Instruction& store = kernel.instructions[id];
      if (store.opcode != Opcode::kStore) continue;
      // What is written in place has just been read into the cache.
      const kir::Buffer& buffer = kernel.buffers[store.buffer];
      if (buffer.space != kir::Buffer::kOutput || buffer.in_place) continue;
      store.immediate = 1;
      streams = true;
    }
    if (streams) builder().Do(Opcode::kEndStreams);
  });
}

}  // namespace cinn_like::cpu
