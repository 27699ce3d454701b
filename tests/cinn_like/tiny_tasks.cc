#include "tests/cinn_like/tiny_tasks.h"

#include <algorithm>
#include <vector>

#include "passes/analysis/row_traits.h"

namespace cinn_like {
namespace {

std::vector<cpu::RowSchedule> TinySchedules(const Group& group, int lanes) {
  if (group.dot) return {};
  if (group.stores_in_order()) return {{.rows_per_task = 3}};
  const cpu::RowSchedule along{.rows_per_task = 3,
                               .unroll = 2,
                               .keeps_values = true,
                               .shares_values = true,
                               .streams = true};
  if (group.segment > 1) {
    // A task takes whole segments, and keeps no values.
    std::vector<cpu::RowSchedule> whole = {{.rows_per_task = 3, .unroll = 2, .streams = true}};
    if (!group.folds_rows())
      whole.push_back({.rows_per_task = 2, .points_per_task = 2 * group.segment});
    return group.segment * 2 <= cpu::kPointsInOneSum ? whole : std::vector<cpu::RowSchedule>();
  }
  if (group.folds_rows() || group.Has(Stage::kSort)) return {along};
  const cpu::RowSchedule across{
      .lanes_across_rows = true, .rows_per_task = 2 * lanes, .unroll = 2, .streams = true};
  if (group.length == 1 || group.is_ragged()) return {across};
  if (group.Has(Stage::kScan)) return {along, across};
  const bool transposes =
      std::ranges::any_of(group.terms, [&](const Term& term) { return IsTransposed(group, term); });
  cpu::RowSchedule split_across = across;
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
      for (const cpu::RowSchedule& schedule : TinySchedules(part.group, cpu.lanes))
        part.schedules.push_back({schedule});
    }
  }
}

}  // namespace cinn_like
