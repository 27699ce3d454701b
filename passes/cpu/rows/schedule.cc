#include "passes/cpu/rows/schedule.h"

#include "absl/strings/str_cat.h"
#include "passes/cpu/rows/rows.h"

namespace cinn_like::cpu {

std::string RowSchedule::ToString() const {
  std::string text = absl::StrCat("tasks of ", rows_per_task, " rows");
  if (points_per_task > 0) absl::StrAppend(&text, " x ", points_per_task, " points");
  absl::StrAppend(&text, lanes_across_rows ? ", lanes across rows" : ", lanes along rows");
  if (unroll > 1) absl::StrAppend(&text, ", ", unroll, " unrolled");
  if (keeps_values) absl::StrAppend(&text, ", keeping values");
  if (shares_values) absl::StrAppend(&text, ", sharing values");
  if (transposes) absl::StrAppend(&text, ", transposing");
  if (streams) absl::StrAppend(&text, ", streaming");
  return text;
}

// What lowering relies on. The heuristics keep to it by construction.
absl::StatusOr<RatedSchedule> Check(const Group& group, const Cpu& cpu, const RowSchedule& proposed,
                                    const RowSchedule& edited) {
  if (group.stores_in_order())
    return BadInput("a scatter that writes in order has only its proposed schedule");
  const bool split = proposed.points_per_task > 0;
  const int unit = edited.lanes_across_rows || edited.transposes ? cpu.lanes : 1;
  // These have a table or a tile in scratch for the rows of a task.
  const bool holds_rows = edited.transposes || (split && edited.lanes_across_rows);
  const int64_t most_rows = group.folds_rows() ? kMostTermsInOneSum : holds_rows ? 4096 : 1 << 24;
  RETURN_IF_ERROR(PARAMETER(rows_per_task).Multiple(unit, unit, most_rows));
  RETURN_IF_ERROR(PARAMETER(unroll).PowerOfTwo(1, split && edited.lanes_across_rows ? 8 : 4));
  if (split && edited.lanes_across_rows) {
    RETURN_IF_ERROR(PARAMETER(points_per_task).Multiple(8, 8, kMostTermsInOneSum));
    if (edited.points_per_task % edited.unroll != 0)
      return BadInput("unroll must divide points_per_task");
  } else {
    const int64_t most = !split ? 0 : edited.transposes ? 1024 : 1 << 24;
    RETURN_IF_ERROR(PARAMETER(points_per_task).PowerOfTwo(int64_t{4} * cpu.lanes, most));
  }
  if (edited.keeps_values && !proposed.keeps_values)
    return BadInput("this schedule has no values to keep");
  if (edited.shares_values && !proposed.shares_values)
    return BadInput("this schedule has no values that are worth sharing between its rows");
  if (edited.streams && !CanStream(group, edited))
    return BadInput("this schedule does not store in order, so it cannot stream");
  if (const auto rated = Rate(RowTraits(group), edited, cpu)) return *rated;
  return BadInput("points_per_task would split the segments that are reduced");
}

}  // namespace cinn_like::cpu
