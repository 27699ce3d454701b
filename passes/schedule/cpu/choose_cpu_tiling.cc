#include "passes/schedule/cpu/choose_cpu_tiling.h"

#include "passes/schedule/cpu/cpu_cost.h"

namespace cinn_like {

std::vector<RatedSchedule> RankCpuTilings(const Group& group, const Cpu& cpu,
                                          Libraries /*libraries*/) {
  const DotShape& shape = *group.dot;
  const auto results = static_cast<double>(Typical(shape.batch * shape.m * shape.n));
  double bytes = 0;
  for (const Operand& input : group.inputs) bytes += static_cast<double>(input.bytes);
  for (const Operand& output : group.outputs) bytes += static_cast<double>(output.bytes);
  return {{{.cpu_tiling = CpuTiling()},
           cpu::EstimateWork(results * static_cast<double>(Typical(shape.k)) / cpu.lanes, bytes,
                             results)}};
}

}  // namespace cinn_like
