#include "passes/cpu/ordered/ordered.h"

#include "passes/cpu/rows/cost.h"
#include "passes/kernel/loops.h"

namespace cinn_like::cpu {

RatedSchedule OrderedSchedule(const Group& group) {
  // Its terms take about one scalar instruction each.
  const double instructions = TypicalCount(group.rows) * static_cast<double>(group.terms.size());
  const auto rows = static_cast<int64_t>(kTaskInstructions) / std::ssize(group.terms) + 1;
  return {RowSchedule{.rows_per_task = rows},
          EstimateWork(instructions,
                       static_cast<double>(TotalBytes(group.inputs) + TotalBytes(group.outputs)),
                       /*tasks=*/1)};
}

void LowerOrdered(LoweringContext& context, const Group& group, const RowSchedule& schedule) {
  kir::Builder& b = context.builder;
  const Shape& shape = WrittenType(context.graph, group.anchor).shape;
  const Expr batch = Product(absl::MakeConstSpan(shape).first(shape.size() - 2));
  const Expr count = shape.end()[-2];
  const Expr width = shape.back();
  const int64_t entries = DivideUp(schedule.rows_per_task, Typical(count * width));
  const auto store = [&](Expr update, Expr column) {
    Point(context, group, {update * width + column}, {}, 1).Store(group.stages[0]);
  };
  b.Parallel("task", CeilDiv(batch, entries), [&](Expr task) {
    Repeat(b, "update", task * entries * count, Min((task + 1) * entries, batch) * count, {},
           [&](Expr update) {
             const Expr vectors = width / b.lanes();
             Repeat(b, "vector", 0, vectors, {},
                    [&](Expr vector) { store(update, vector * b.lanes() + b.lane()); });
             Repeat(b, "column", vectors * b.lanes(), width, {},
                    [&](Expr column) { store(update, column); });
           });
  });
}

}  // namespace cinn_like::cpu
