// Each task takes whole rows, one at a time, so that all passes after the first find it in a cache.
#include <bit>
#include <vector>

#include "passes/cpu/rows/kept_terms.h"
#include "passes/cpu/rows/row_sweep.h"
#include "passes/cpu/rows/rows.h"

namespace cinn_like::cpu {
namespace {

// The columns that one task of the last loop finishes.
constexpr int64_t kFinishedColumns = 256;

class RowTasks {
 public:
  explicit RowTasks(const LaneGroup& group)
      : lanes_(group),
        group_(group.group()),
        b_(group.builder()),
        sweep_(group),
        tasks_(CeilDiv(group_.rows, group.schedule().rows_per_task)) {}

  void Run() {
    for (int i = 0; i < group_.stages.size(); ++i) {
      if (!group_.stages[i].folds_rows()) continue;
      sums_.push_back(
          {i, {b_, kir::Buffer::kWorkspace, lanes_.NewAccumulator(i), tasks_ * SlotsOf(i)}});
    }
    lanes_.Parallel(tasks_, [&](Expr task) { Task(task); });
    std::vector<Expr> finished;
    for (const Stage& stage : group_.stages) {
      if (!stage.finishes() || std::ranges::count(finished, stage.length) > 0) continue;
      finished.push_back(stage.length);
      Finish(stage.length);
    }
  }

 private:
  // Each task has a part of the table to itself.
  struct SumAcrossRows {
    int stage;
    StateTable table;
  };

  bool HasColumns(int stage) const { return group_.stages[stage].columns > 1; }
  Expr SlotsOf(int stage) const {
    return HasColumns(stage) ? sweep_.AxisOf(group_.stages[stage].length).slots() : 1;
  }

  void Task(Expr task) {
    if (lanes_.schedule().shares_values) {
      for (TermId id : SharedByRows(group_)) Share(id);
    }
    if (lanes_.schedule().keeps_values) {
      for (TermId id : KeptBetweenPasses(group_)) Keep(id);
    }
    for (const Stage& stage : group_.stages) {
      if (stage.kind == Stage::kSort)
        lanes_.context().sorted[stage.node] = {
            b_.Allocate(kir::Buffer::kScratch, kU64, 2 * stage.length)};
    }
    // A sum of everything needs no table until the task ends.
    RowResults totals(group_.stages.size());
    Carried carried;
    for (const SumAcrossRows& sum : sums_) {
      if (HasColumns(sum.stage)) {
        StartColumns(sum, task * SlotsOf(sum.stage));
      } else {
        AddStates(totals[sum.stage].emplace(lanes_.NewAccumulator(sum.stage)), carried);
      }
    }
    const int64_t rows = lanes_.schedule().rows_per_task;
    Repeat(b_, "row", task * rows, Min((task + 1) * rows, group_.rows), carried, [&](Expr row) {
      RowResults results(group_.stages.size());
      for (int pass = 0; pass < group_.passes; ++pass) {
        for (Expr length : lanes_.LengthsIn(pass))
          sweep_.Run(pass, length, row, 0, sweep_.AxisOf(length).pieces(), results);
        for (const Stage& stage : group_.stages) {
          if (stage.kind == Stage::kSort && stage.pass == pass) Sort(stage);
        }
      }
      for (size_t i = 0; i < totals.size(); ++i) {
        if (auto& total = totals[i]) total->Merge(results[i].value().state);
      }
    });
    for (const auto& [stage, table] : sums_) {
      if (const auto& total = totals[stage]) table.Put(task, total->state);
    }
  }

  void Sort(const Stage& stage) const {
    const int keys = lanes_.context().sorted.at(stage.node).buffer;
    b_.Do(kir::Opcode::kSortKeys, {b_.Address(keys, 0), b_.Address(keys, stage.length),
                                   b_.IndexValue(stage.length), b_.IndexValue(stage.least)});
  }

  void Share(TermId id) {
    const Term& term = group_.terms[id];
    // A term that is the same in all lanes is already computed outside the innermost loop.
    if (!lanes_.Varies(term)) return;
    const LaneAxis axis = sweep_.AxisOf(term.length).Rolled();
    const int buffer = b_.Allocate(kir::Buffer::kScratch, ComputeType(term.dtype), axis.slots());
    const RowResults none;
    const LanePlace any_row = LanePlace::At(group_.row(), 0);
    // Its scalars are computed before the loop. Hoist would compute each row's own too.
    const std::vector<bool> behind = TermsBehind(group_, {id});
    Point start = lanes_.At(any_row, {}, none);
    for (TermId scalar = 0; scalar < id; ++scalar) {
      if (behind[scalar] && group_.terms[scalar].length == 1) start.Value(scalar);
    }
    Repeat(b_, "piece", 0, axis.pieces(), {}, [&](Expr piece) {
      axis.Walk(piece, {}, [&](absl::Span<const LanePlace> places) {
        for (const LanePlace& place : places)
          b_.Store(buffer, place.slot, lanes_.At(any_row, place, none).Value(id));
      });
    });
    sweep_.kept.push_back({id, buffer, 0});
  }

  void Keep(TermId id) {
    if (std::ranges::count(sweep_.kept, id, &KeptTerm::term) > 0) return;
    const Term& term = group_.terms[id];
    const int first_pass = std::countr_zero(term.passes);
    const DType type = ComputeType(term.dtype);
    // An output has to come into the cache anyway, unless it is streamed.
    for (const Stage& store : group_.stages) {
      if (lanes_.schedule().streams || !store.stores_row() || store.length != term.length ||
          store.pass + 1 < std::bit_width(term.passes) ||
          std::ranges::count(sweep_.kept, &store, &KeptTerm::store) > 0)
        continue;
      const int output = lanes_.context().buffers.at(store.node);
      const kir::Buffer& buffer = b_.kernel().buffers[output];
      if (buffer.dtype != type || buffer.in_place ||
          StrideAlong(store.position, lanes_.RunsOf(term.length).within) != 1)
        continue;
      sweep_.kept.push_back({id, output, 0, first_pass, &store});
      return;
    }
    sweep_.kept.push_back(
        {id, b_.Allocate(kir::Buffer::kScratch, type, sweep_.AxisOf(term.length).slots()), 0,
         first_pass});
  }

  void StartColumns(const SumAcrossRows& sum, Expr first) {
    const State identity = lanes_.NewAccumulator(sum.stage).Identity();
    Repeat(b_, "vector", 0, SlotsOf(sum.stage) / b_.lanes(), {},
           [&](Expr i) { sum.table.Put(first + i * b_.lanes() + b_.lane(), identity); });
    sweep_.column_sums.try_emplace(sum.stage, sum.table, first);
  }

  // Merges the tasks' sums in order, and runs the stages that read them.
  void Finish(Expr columns) {
    const LaneAxis axis(b_, lanes_.RunsOf(columns), kFinishedColumns, /*unroll=*/1);
    b_.Parallel("columns", axis.pieces(), [&](Expr piece) {
      axis.Walk(piece, {}, [&](absl::Span<const LanePlace> places) {
        for (const LanePlace& place : places) FinishAt(columns, place);
      });
    });
  }

  void FinishAt(Expr columns, const LanePlace& place) {
    RowResults results(group_.stages.size());
    for (const SumAcrossRows& sum : sums_) {
      if (group_.stages[sum.stage].columns != columns) continue;
      results[sum.stage] = sum.table.Merged(lanes_.NewAccumulator(sum.stage), place.slot,
                                            SlotsOf(sum.stage), tasks_);
    }
    Point point = lanes_.At(LanePlace::At(group_.row(), 0), place, results);
    for (const Stage& stage : group_.stages) {
      if (stage.finishes() && stage.length == columns) point.Store(stage);
    }
  }

  const LaneGroup& lanes_;
  const Group& group_;
  kir::Builder& b_;
  RowSweep sweep_;
  const Expr tasks_;
  std::vector<SumAcrossRows> sums_;
};

}  // namespace

void LowerAlongRows(const LaneGroup& group) { RowTasks(group).Run(); }

}  // namespace cinn_like::cpu
