// What the tests of dots share: they force a tiling, and ask which instructions ran.
#pragma once

#include <functional>
#include <string>

#include "passes/cuda/dots/dots.h"
#include "tests/cinn_like/kernel_harness.h"

namespace cinn_like {

// clang-format off
inline constexpr Tiling kScalarTiles{Tiling::kScalar, 32, 32, 16, 2, 2};
inline constexpr Tiling kWarpTiles{Tiling::kWarp, 64, 64, 32, 2, 2, /*stages=*/3};
inline constexpr Tiling kWarpgroupTiles{Tiling::kWarpgroup, 128, 64, 64, 8, 1, /*stages=*/3};
// clang-format on

// Lets `edit` change the tiling of every group of dots, on the CPU.
inline TestOptions WithCpuTiling(const std::function<void(const Group&, cpu::Tiling&)>& edit,
                                 NamedTensors inputs = {}) {
  const auto edit_plan = [=](Plan& plan) {
    for (PlannedLaunch& launch : plan.launches) {
      ScheduledGroup& part = launch.front();
      if (part.group.dot) edit(part.group, std::get<cpu::Tiling>(part.schedules[0].schedule));
    }
  };
  return {.target = HostCpu(), .inputs = std::move(inputs), .edit_plan = edit_plan};
}

// Gives every group of dots this tiling, which must be able to compute it. A card without `wgmma`
// leaves that to the simulator, and the CPU takes only its rows and its split.
inline TestOptions Tiled(const Tiling& tiling, NamedTensors inputs = {}) {
  if (TestsTheCpu()) {
    const auto edit = [=](const Group& group, cpu::Tiling& own) {
      if (!group.Has(Stage::kReduce) && !group.has_scores()) own.m = tiling.m;
      if (!group.has_scores()) own.splits = tiling.splits;
    };
    return WithCpuTiling(edit, std::move(inputs));
  }
  const bool simulate =
      tiling.instruction == Tiling::kWarpgroup && !CardOf(TestGpu()).has_warpgroup_mma();
  const Gpu target = simulate ? H100() : CardOf(TestGpu());
  const auto edit = [=](Plan& plan) {
    for (PlannedLaunch& launch : plan.launches) {
      for (ScheduledGroup& part : launch) {
        if (!part.group.dot) continue;
        std::optional<RatedSchedule> rated = cuda::Rate(DotTraits(part.group), tiling, target);
        ASSERT_TRUE(rated.has_value()) << tiling.ToString();
        TilingOf(rated->schedule).blocks_per_sm = 1;
        part.schedules = {*rated};
      }
    }
  };
  return {.target = target, .inputs = std::move(inputs), .edit_plan = edit, .simulate = simulate};
}

// Small whole numbers for each input, so that sums are exact in any order.
inline NamedTensors SmallIntegers(const Builder& builder) {
  NamedTensors inputs;
  for (NodeId id : builder.graph().inputs()) {
    const auto& [name, type] = *builder.graph()[id].As<op::Parameter>();
    inputs.push_back(
        {name, RandomIntegers(type.dtype, StaticShape(type.shape).value(), -3, 3, id)});
  }
  return inputs;
}

// A GPU has no counters, and there this holds of anything.
MATCHER_P(RunsOn, instruction, "") {
  int64_t warp = 0;
  int64_t warpgroup = 0;
  for (const LaunchCounters& counters : arg.counters) {
    warp += counters.mma_instructions;
    warpgroup += counters.wgmma_instructions;
  }
  *result_listener << warp << " mma.sync and " << warpgroup << " wgmma";
  return arg.counters.empty() || ((warp > 0) == (instruction == Tiling::kWarp) &&
                                  (warpgroup > 0) == (instruction == Tiling::kWarpgroup));
}

MATCHER(HasNoBankConflicts, "") {
  int64_t conflicts = 0;
  for (const LaunchCounters& counters : arg.counters) conflicts += counters.bank_conflicts;
  *result_listener << conflicts << " bank conflicts";
  return conflicts == 0;
}

}  // namespace cinn_like
