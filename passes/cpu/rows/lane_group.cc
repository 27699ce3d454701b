#include "passes/cpu/rows/lane_group.h"

#include <algorithm>

#include "passes/analysis/row_traits.h"
#include "passes/cpu/rows/cost.h"
#include "passes/cpu/rows/kept_terms.h"

namespace cinn_like::cpu {

using kir::Id;
using kir::Opcode;

namespace {

// Tasks take whole lines of runs, and so need enough of them.
constexpr int64_t kFewestLines = 8;
constexpr int64_t kShortestStreamedRun = 2048;

bool IsLongFunction(const Term& term) {
  return term.kind == Term::kMap && term.operands.size() == 1 &&
         Info(term.map.op).cost >= Info(ScalarOp::kExp).cost;
}

// Whether it is exp(x - max(x)), whose operand cannot be positive.
bool IsExpBelowMaximum(const Group& group, const Term& term) {
  if (term.map.op != ScalarOp::kExp || term.dtype != kF32) return false;
  const Term& difference = group.terms[term.operands[0]];
  if (difference.kind != Term::kMap || difference.map.op != ScalarOp::kSub) return false;
  const Term& maximum = group.terms[difference.operands[1]];
  return maximum.kind == Term::kResult && group.stages[maximum.stage].combiner == Combiner::kMax &&
         !group.is_ragged() && group.stages[maximum.stage].value == difference.operands[0];
}

}  // namespace

Substitution SymbolsAt(const LanePlace& row, const LanePlace& inner) {
  Substitution here;
  for (const LanePlace* place : {&row, &inner}) {
    for (const auto& [symbol, value] : place->symbols) {
      if (!symbol.is_constant()) here.Replace(symbol, value);
    }
  }
  return here;
}

Point LaneGroup::At(const LanePlace& row, const LanePlace& inner, const RowResults& results) const {
  absl::InlinedVector<OnAxis, 6> axes;
  for (const auto& [axis, place] : {std::pair(Axis::kInner, &inner), {Axis::kRow, &row}}) {
    axes.push_back({axis, 0, {place->index, builder().Below(place->excess, 0)}});
    for (const auto& [symbol, value] : place->symbols) axes.push_back({axis, symbol, {value}});
  }
  return {context_, group_, axes, &results};
}

LaneGroup::LaneGroup(LoweringContext& context, const Group& group, const RowSchedule& schedule)
    : context_(context),
      original_(group),
      schedule_(schedule),
      lane_axis_(schedule.lanes_across_rows ? Axis::kRow : Axis::kInner),
      group_(WithLoadsUnwrapped(group)) {
  if (schedule.lanes_across_rows) WriteInRuns(group.row(), group.rows);
  for (const Stage& stage : group.stages) {
    if (!schedule.lanes_across_rows) WriteInRuns(Group::Inner(stage.length), stage.length);
  }
  for (Term& term : group_.terms) {
    const bool is_result =
        term.kind == Term::kResult && !group.stages[term.stage].reduces_segments();
    bool varies =
        Varies(term) && (is_result || (term.kind != Term::kIndex && !term.position.is_constant() &&
                                       term.position.DependsOn(RunsOf(term.length).within)));
    for (TermId operand : term.operands) varies = varies || Varies(group_.terms[operand]);
    term.axes.Set(lane_axis_,
                  varies || (term.guard != kNoTerm && Varies(group_.terms[term.guard])));
  }
}

void LaneGroup::WriteInRuns(Expr symbol, Expr extent) {
  if (runs_.contains(extent)) return;
  std::vector<Expr*> places;
  for (Term& term : group_.terms) places.push_back(&term.position);
  for (Stage& stage : group_.stages) places.push_back(&stage.position);
  std::erase_if(places,
                [&](Expr* place) { return symbol.is_constant() || !place->DependsOn(symbol); });
  std::vector<Expr> positions(places.size());
  const bool takes_whole_rows = schedule_.lanes_across_rows && schedule_.points_per_task == 0;
  Runs& runs = runs_.try_emplace(extent, RunsAlong(original_, symbol, extent, builder().lanes()))
                   .first->second;
  if (places.empty()) return;
  Substitution in_runs{{symbol, runs.index()}};
  for (size_t i = 0; i < places.size(); ++i) positions[i] = *places[i] = in_runs(*places[i]);
  if (!takes_whole_rows) return;
  const Expr line = RunLength(positions, runs.which, runs.count, /*lanes=*/1);
  if (Typical(runs.count) >= kFewestLines * Typical(line)) runs.per_line = line;
}

const Runs& LaneGroup::RunsOf(Expr length) const {
  return runs_.at(schedule_.lanes_across_rows ? group_.rows : length);
}

std::vector<Expr> LaneGroup::LengthsIn(int pass) const {
  std::vector<Expr> lengths;
  for (const Stage& stage : group_.stages) {
    if (stage.RunsIn(pass) && std::ranges::count(lengths, stage.length) == 0)
      lengths.push_back(stage.length);
  }
  std::ranges::sort(lengths, IsShorter);
  return lengths;
}

std::vector<int> LaneGroup::StagesIn(int pass, Expr length) const {
  std::vector<int> stages;
  for (int i = 0; i < group_.stages.size(); ++i) {
    const Stage& stage = group_.stages[i];
    if (stage.RunsIn(pass) && stage.length == length) stages.push_back(i);
  }
  return stages;
}

std::vector<int> LaneGroup::ReductionsIn(int pass) const {
  std::vector<int> stages;
  for (int i = 0; i < group_.stages.size(); ++i) {
    if (group_.stages[i].reduces_row() && group_.stages[i].pass == pass) stages.push_back(i);
  }
  return stages;
}

Accumulator LaneGroup::NewAccumulator(int stage) const {
  return AccumulatorFor(builder(), group_, group_.stages[stage]);
}

std::vector<int> LaneGroup::ScansIn(int pass, Expr length) const {
  std::vector<int> stages;
  for (int i = 0; i < group_.stages.size(); ++i) {
    const Stage& stage = group_.stages[i];
    if (stage.kind == Stage::kScan && stage.length == length &&
        (stage.reading_passes >> pass & 1) != 0)
      stages.push_back(i);
  }
  return stages;
}

Accumulator LaneGroup::NewCarry(int stage) const {
  const Stage& scan = group_.stages[stage];
  const DType type = CarryType(scan.combiner, group_.terms[scan.value].dtype);
  Accumulator carry(builder(), scan.combiner, type);
  carry.state = {builder().Constant(ScanIdentity(scan.combiner, type))};
  return carry;
}

void LaneGroup::Hoist(int pass, Expr length, const LanePlace& row, const LanePlace& inner,
                      const RowResults& results) const {
  Point point = At(row, inner, results);
  for (TermId id = 0; id < group_.terms.size(); ++id) {
    const Term& term = group_.terms[id];
    if ((term.passes >> pass & 1) != 0 && !Varies(term) &&
        (term.length == length || term.length == 1))
      point.Value(id);
  }
}

void LaneGroup::Interleave(int pass, Expr length, absl::Span<const TermId> given,
                           std::vector<Point>& points) const {
  kir::Builder& b = builder();
  const auto pin = [&](TermId id) {
    if (points.size() == 1 || !Varies(group_.terms[id]) ||
        ComputeType(group_.terms[id].dtype) != kF32)
      return;
    for (Point& point : points)
      point.SetLoaded(
          id, b.Emit({.opcode = Opcode::kPin, .dtype = kF32, .operands = {point.Value(id)}}));
  };
  const auto is_given = [&](TermId id) { return std::ranges::count(given, id) > 0; };
  const std::vector<bool> needed = NeededAlong(group_, pass, length, is_given);
  for (TermId id = 0; id < group_.terms.size(); ++id) {
    const Term& term = group_.terms[id];
    if (!needed[id] || is_given(id) || !IsLongFunction(term)) continue;
    if (group_.terms[term.operands[0]].kind == Term::kMap) pin(term.operands[0]);
    for (Point& point : points) {
      if (!IsExpBelowMaximum(group_, term)) break;
      point.SetLoaded(id, b.Emit({.opcode = Opcode::kExpBelowZero,
                                  .dtype = kF32,
                                  .operands = {point.Value(term.operands[0])}}));
    }
    pin(id);
  }
}

void LaneGroup::Prefetch(Expr length, const LanePlace& row, const LanePlace& inner,
                         int64_t bytes_ahead) const {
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
                    .index = first_lane(here(term.position)) + bytes_ahead / SizeOf(term.dtype)});
  }
}

void LaneGroup::PrefetchColumns(Expr length, const LanePlace& rows, const LanePlace& step) const {
  constexpr int64_t kBytesAhead = 2048;
  constexpr int64_t kFewestBytes = int64_t{32} << 10;
  Substitution here = SymbolsAt(rows, step);
  Substitution first_lane{{builder().lane(), 0}};
  for (const Term& term : group_.terms) {
    if (term.kind != Term::kLoad || term.length != length || !term.operands.empty() ||
        !Varies(term) || !StrideAlong(term.position, Group::Inner(length)))
      continue;
    const int size = SizeOf(term.dtype);
    const int64_t apart = StepAlong(term.position, Group::Inner(length)) * size;
    if (apart < int64_t{builder().lanes()} * size || 2 * apart > kBytesAhead ||
        std::ranges::find(group_.inputs, term.node, &Operand::node)->bytes < kFewestBytes)
      continue;
    builder().Emit({.opcode = Opcode::kPrefetch,
                    .buffer = context_.buffers.at(term.node),
                    .index = first_lane(here(term.position)) + kBytesAhead / apart * apart / size});
  }
}

// One output in each pass: three streams at once were measured to take three times as long as none.
std::vector<int> LaneGroup::StreamedBuffers() const {
  // Open sizes may turn out small, and a result that fits the cache should stay there.
  if (!group_.rows.is_constant() || !group_.length.is_constant()) return {};
  // The masked store that ends a run is an ordinary one, and a line that gets both kinds is slow.
  const Expr run = RunsOf(group_.length).length;
  if (run % builder().lanes() != 0 && Typical(run) < kShortestStreamedRun) return {};
  std::vector<int> buffers(group_.passes, -1);
  for (const Stage& stage : group_.stages) {
    if (!schedule_.streams || !stage.stores_row() || stage.length != group_.length ||
        stage.visits_segments() || std::ranges::count(group_.stages, stage.node, &Stage::node) > 2)
      continue;
    const int buffer = context_.buffers.at(stage.node);
    // What is written in place has just been read into the cache.
    if (!builder().kernel().buffers[buffer].in_place) buffers[stage.pass] = buffer;
  }
  std::erase(buffers, -1);
  return buffers;
}

void LaneGroup::Parallel(Expr count, absl::FunctionRef<void(Expr)> body) const {
  std::vector<kir::Instruction>& instructions = builder().kernel().instructions;
  const std::vector<int> streamed = StreamedBuffers();
  builder().Parallel("task", count, [&](Expr task) {
    const size_t first = instructions.size();
    body(task);
    bool streams = false;
    for (size_t id = first; id < instructions.size(); ++id) {
      kir::Instruction& store = instructions[id];
      if (store.opcode != Opcode::kStore || std::ranges::count(streamed, store.buffer) == 0)
        continue;
      store.is_non_temporal = true;
      streams = true;
    }
    if (streams) builder().Do(Opcode::kEndStreams);
  });
}

}  // namespace cinn_like::cpu
