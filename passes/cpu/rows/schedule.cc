#include "passes/cpu/rows/schedule.h"

#include "absl/strings/str_cat.h"

namespace cinn_like {

std::string CpuSchedule::ToString() const {
  std::string text = absl::StrCat("tasks of ", rows_per_task, " rows");
  if (points_per_task > 0) absl::StrAppend(&text, " x ", points_per_task, " points");
  absl::StrAppend(&text, lanes_across_rows ? ", lanes across rows" : ", lanes along rows");
  if (unroll > 1) absl::StrAppend(&text, ", ", unroll, " unrolled");
  if (keeps_values) absl::StrAppend(&text, ", keeping values");
  if (transposes) absl::StrAppend(&text, ", transposing");
  if (streams) absl::StrAppend(&text, ", streaming");
  return text;
}

}  // namespace cinn_like
