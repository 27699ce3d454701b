#include <algorithm>
#include <bit>
#include <map>

#include "passes/lower/lower_group.h"

namespace cinn_like {
namespace {

using kir::Opcode;

// Float32 partial sums in one sector.
constexpr int64_t kColumnsPerTile = 8;

// Writes this block's sums for one stage, as row `block` of a table with one entry per column.
Mailbox Publish(kir::Builder& b, const Schedule& schedule, const ThreadLayout& layout,
                int64_t columns, std::vector<Accumulator>& accumulators) {
  const Mailbox table(b, kir::Buffer::kWorkspace, {accumulators.data()},
                      schedule.rows.blocks * columns);
  const int vector = schedule.VectorFor(columns);
  for (int64_t i = 0; i < accumulators.size(); ++i) {
    const Expr column =
        (layout.inner_thread + i / vector * schedule.inner.threads) * vector + i % vector;
    table.For({&accumulators[i]})
        .Put(layout.row_block * columns + column,
             b.Both(b.Below(layout.row_thread, 1), b.Below(column, columns)));
  }
  return table;
}

}  // namespace

void FinishAcrossRows(LoweringContext& context, const Group& group, const Schedule& schedule,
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
  const int64_t blocks = schedule.rows.blocks;
  b.Emit({.opcode = Opcode::kGridBarrier, .immediate = blocks, .index = b.AllocateCounters(1)});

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
                [&](Expr block) { return block * columns + index; }, column.mask);
      }
      AllReduceInBlock(b, down, accumulators);
      Point point(context, group, {0, b.Below(down.Along(b.thread()), 1)}, column, columns,
                  results);
      for (const Stage& stage : group.stages) {
        if (stage.kind == Stage::kFinish && stage.length == columns) point.Store(stage);
      }
      b.Emit({.opcode = Opcode::kBarrier});
    });
  }
}

}  // namespace cinn_like
