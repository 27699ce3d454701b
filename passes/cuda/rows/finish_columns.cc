#include <algorithm>
#include <bit>
#include <map>

#include "passes/cuda/rows/lower.h"

namespace cinn_like::cuda {
namespace {

using kir::Opcode;

// Whole sectors both of the table below and of a 16-bit result.
constexpr int64_t kColumnsPerTile = 16;

// The table of partial sums has a row for each block. A thread's columns lie in it in 16-byte
// pieces beside its neighbours', so that each store fills its sectors.
Expr SlotOf(const RowSchedule& schedule, int64_t columns, Expr block, Expr column) {
  const int vector = schedule.VectorFor(columns);
  const int piece = std::min(vector, 4);
  const int64_t width = columns == 1 ? 1 : int64_t{schedule.inner.threads} * vector;
  return (block * DivideUp(columns, width) + column / width) * width +
         column % vector / piece * piece * schedule.inner.threads +
         column % width / vector * piece + column % piece;
}

// Writes this block's sums for one stage.
Mailbox Publish(kir::Builder& b, const RowSchedule& schedule, const ThreadLayout& layout,
                int64_t columns, std::vector<Accumulator>& accumulators) {
  const Mailbox table(b, kir::Buffer::kWorkspace, {accumulators.data()},
                      SlotOf(schedule, columns, layout.grid.rows, 0));
  const int vector = schedule.VectorFor(columns);
  for (int64_t i = 0; i < accumulators.size(); ++i) {
    const Expr column =
        (layout.inner_thread + i / vector * schedule.inner.threads) * vector + i % vector;
    table.For({&accumulators[i]})
        .Put(SlotOf(schedule, columns, layout.row_block, column),
             b.Both(b.Below(layout.row_thread, 1), b.Below(column, columns)));
  }
  return table;
}

}  // namespace

void FinishAcrossRows(LoweringContext& context, const Group& group, const RowSchedule& schedule,
                      const ThreadLayout& layout, std::vector<ColumnSums>& sums) {
  kir::Builder& b = context.builder;
  Accumulators by_column;
  Accumulators whole;
  for (auto& [stage, accumulators] : sums) {
    for (Accumulator& accumulator : accumulators)
      (group.stages[stage].columns > 1 ? by_column : whole).push_back(&accumulator);
  }
  AllReduceInBlock(b, layout.row_axis, by_column);
  AllReduceInBlock(b, {schedule.threads(), 1}, whole);

  std::map<int64_t, std::vector<std::pair<int, Mailbox>>> tables;
  for (auto& [stage, accumulators] : sums) {
    const int64_t columns = group.stages[stage].columns;
    tables[columns].emplace_back(stage, Publish(b, schedule, layout, columns, accumulators));
  }
  const Expr blocks = layout.grid.rows;
  b.Emit({.opcode = Opcode::kGridBarrier, .index = b.AllocateCounters(1), .second = blocks});

  // The blocks share out the columns, and each sums its own down the table.
  for (const auto& entry : tables) {
    const int64_t columns = entry.first;
    const auto across =
        static_cast<int>(std::min<uint64_t>(kColumnsPerTile, std::bit_ceil<uint64_t>(columns)));
    const ThreadAxis down{schedule.threads() / across, across};
    b.For({"columns", layout.row_block, DivideUp(columns, across), blocks}, {}, [&](Expr tile) {
      const Expr index = tile * across + down.Across(b.thread());
      const Place column{index, b.Below(index, columns)};
      RowResults results(group.stages.size());
      Accumulators accumulators;
      for (const auto& [i, table] : entry.second) {
        const Stage& stage = group.stages[i];
        accumulators.push_back(
            &results[i].emplace(b, stage.combiner, group.terms[stage.value].dtype));
        table.For({accumulators.back()})
            .Collect(
                down.Along(b.thread()), down.threads, blocks,
                [&](Expr block) { return SlotOf(schedule, columns, block, index); }, column.mask);
      }
      AllReduceInBlock(b, down, accumulators);
      Point point(context, group, {0, b.Below(down.Along(b.thread()), 1)}, column, columns,
                  &results);
      for (const Stage& stage : group.stages) {
        if (stage.finishes() && stage.length == columns) point.Store(stage);
      }
      b.Do(Opcode::kBarrier);
    });
  }
}

}  // namespace cinn_like::cuda
