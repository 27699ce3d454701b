#include "tests/cinn_like/tiny_tasks.h"

#include <algorithm>
#include <vector>

#include "passes/analysis/row_traits.h"

namespace cinn_like {
namespace {

std::vector<CpuSchedule> TinySchedules(const Group& group, int lanes) {
  if (group.dot) return {};
  if (group.Has(Stage::kInOrder))
    return {{.rows_per_task = 3}, {.lanes_across_rows = true, .rows_per_task = lanes}};
  const CpuSchedule along{.rows_per_task = 3, .unroll = 2, .keeps_values = true, .streams = true};
  if (group.Has(Stage::kCrossRow)) return {along};
  const CpuSchedule across{
      .lanes_across_rows = true, .rows_per_task = 2 * lanes, .unroll = 2, .streams = true};
  if (group.length == 1) return {across};
  const bool transposes =
      std::ranges::any_of(group.terms, [&](const Term& term) { return IsTransposed(group, term); });
  CpuSchedule split_across = across;
  split_across.points_per_task = std::max<int64_t>(Typical(group.length) / 100, 3) * 2;
  return {along,
          across,
          split_across,
          {.rows_per_task = lanes,
           .points_per_task = 2 * lanes,
           .transposes = transposes,
           .streams = true}};
}

}  // namespace

void OfferTinyTasks(const Cpu& cpu, Plan& plan) {
  for (PlannedLaunch& launch : plan.launches) {
    for (ScheduledGroup& part : launch) {
      for (const CpuSchedule& schedule : TinySchedules(part.group, cpu.lanes))
        part.schedules.push_back({{.cpu = schedule}});
    }
  }
}

}  // namespace cinn_like
