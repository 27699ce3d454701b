#include "passes/cpu/lower_cpu.h"

#include "passes/cpu/dots/lower.h"

namespace cinn_like {

void LowerForCpu(LoweringContext& context, const Group& group, const Schedule& schedule) {
  if (group.dot) return LowerCpuDots(context, group, schedule);
  const CpuSchedule& loops = schedule.cpu.value();
  if (group.Has(Stage::kInOrder)) return cpu::LowerInOrder(context, group, loops);
  const bool split = loops.points_per_task > 0;
  const auto lower = loops.lanes_across_rows
                         ? (split ? cpu::LowerAcrossSplitRows : cpu::LowerAcrossRows)
                         : (split ? cpu::LowerAlongSplitRows : cpu::LowerAlongRows);
  lower(cpu::LaneGroup(context, group, loops));
}

}  // namespace cinn_like
