#include <algorithm>
#include <deque>

#include "passes/cpu/rows/row_sweep.h"
#include "passes/cpu/rows/series.h"

namespace cinn_like::cpu {
namespace {

// With a split schedule, a task takes several short parts of a row, or a stretch of a long one.
class SeriesSweep {
 public:
  SeriesSweep(LoweringContext& context, const Series& series, const RowSchedule& schedule)
      : context_(context),
        b_(context.builder),
        series_(series),
        lanes_(context, series.group, schedule),
        sweep_(lanes_),
        pieces_(sweep_.AxisOf(series.group.length).pieces()),
        cuts_(Max(CeilDiv(pieces_, sweep_.pieces_per_task()), 1)),
        parts_per_task_(std::max<int64_t>(
            schedule.points_per_task / std::max<int64_t>(Typical(series.group.length), 1), 1)) {}

  Expr tasks() const { return DivideUp(series_.count, parts_per_task_) * cuts_; }

  void RunWhole(Expr row) const { Run(row, 0, series_.count, 0, pieces_); }

  void RunTask(Expr row, Expr task) const {
    const Expr part = task / cuts_ * parts_per_task_;
    const Expr piece = task % cuts_ * sweep_.pieces_per_task();
    Run(row, part, Min(part + parts_per_task_, series_.count), piece,
        Min(piece + sweep_.pieces_per_task(), pieces_));
  }

 private:
  void Run(Expr row, Expr first_part, Expr end_part, Expr first_piece, Expr end_piece) const {
    Repeat(b_, "part", first_part, end_part, {}, [&](Expr part) {
      const absl::flat_hash_map<NodeId, int> given = context_.buffers;
      for (const auto& [node, apart] : series_.tensors)
        context_.buffers[node] = b_.ChooseParameter(given.at(node), part * apart);
      RowResults results(1);
      sweep_.Run(/*pass=*/0, series_.group.length, row * series_.count + part, first_piece,
                 end_piece, results);
      context_.buffers = given;
    });
  }

  LoweringContext& context_;
  kir::Builder& b_;
  const Series& series_;
  const LaneGroup lanes_;
  const RowSweep sweep_;
  const Expr pieces_;
  // The tasks that share a part.
  const Expr cuts_;
  const int64_t parts_per_task_;
};

}  // namespace

void LowerSeries(LoweringContext& context, const std::vector<Series>& all,
                 const RowSchedule& schedule) {
  kir::Builder& b = context.builder;
  const bool is_split = schedule.points_per_task > 0;
  // A sweep refers to its own members, so it must not move.
  std::deque<SeriesSweep> sweeps;
  Expr tasks = 0;
  for (const Series& series : all)
    tasks = tasks + sweeps.emplace_back(context, series, schedule).tasks();
  if (!is_split) tasks = 1;

  const Expr rows = all[0].group.rows / all[0].count;
  b.Parallel("task", CeilDiv(rows, schedule.rows_per_task) * tasks, [&](Expr task) {
    const Expr first_row = task / tasks * schedule.rows_per_task;
    Repeat(b, "row", first_row, Min(first_row + schedule.rows_per_task, rows), {}, [&](Expr row) {
      Expr own = task % tasks;
      for (const SeriesSweep& sweep : sweeps) {
        if (!is_split) {
          sweep.RunWhole(row);
          continue;
        }
        b.If(b.Both(b.Below(-own - 1, 0), b.Below(own, sweep.tasks())),
             [&] { sweep.RunTask(row, b.Bind("share", own, sweep.tasks())); });
        own = own - sweep.tasks();
      }
    });
  });
}

}  // namespace cinn_like::cpu
