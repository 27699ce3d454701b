// A schedule says how a group maps to a processor. It is plain data: heuristics, a tuner or a user
// fill it in, and lowering follows it without deciding anything.
#pragma once

#include <algorithm>
#include <variant>
#include <vector>

#include "passes/cpu/dots/tiling.h"
#include "passes/cpu/rows/schedule.h"
#include "passes/cuda/dots/tiling.h"
#include "passes/cuda/rows/schedule.h"

namespace cinn_like {

// Only the back end that made one looks inside.
using Schedule = std::variant<cuda::RowSchedule, cuda::Tiling, cpu::RowSchedule, cpu::Tiling>;

std::string ToString(const Schedule& schedule);
// Whether a library does the work where it is there, with the kernel as its stand-in.
bool CallsLibrary(const Schedule& schedule);
Schedule WithoutLibrary(Schedule schedule);

// It is good for comparing plans and for nothing else. docs/cost_model.md gives the formulas.
struct Estimate {
  double microseconds = 0;
  // What is left of that when enough other work runs beside it to hide every latency.
  double throughput_microseconds = 0;
  int registers = 0;
  int64_t shared_bytes = 0;
};

struct RatedSchedule {
  Schedule schedule;
  Estimate estimate;
};

inline void SortByTime(std::vector<RatedSchedule>& schedules) {
  std::ranges::stable_sort(schedules, {}, [](const auto& x) { return x.estimate.microseconds; });
}

struct ScheduledGroup {
  Group group;
  // Best first, and never empty. The others are there for when the first one spills.
  std::vector<RatedSchedule> schedules;
  // If `group` has conditions, this is the same without them.
  std::optional<Group> unguarded;
  // It runs after the parts before it in its launch, and its estimates are of the time that it
  // adds.
  bool follows = false;

  const Schedule& schedule() const { return schedules.front().schedule; }
  double microseconds() const { return schedules.front().estimate.microseconds; }
  // What each input costs in global memory traffic.
  std::vector<Operand> InputTraffic() const;
};

// One or more independent groups, side by side in one grid; or a *sequence* of small ones, which
// take the grid one after another.
using PlannedLaunch = std::vector<ScheduledGroup>;
inline bool IsSequence(const PlannedLaunch& launch) { return launch.back().follows; }

// The launch's global memory traffic as docs/command_line.md defines it, without its workspace.
int64_t BytesMoved(const Graph& graph, const PlannedLaunch& launch);
double EstimatedMicroseconds(absl::Span<const Estimate> side_by_side);
double EstimatedMicroseconds(const PlannedLaunch& launch);

}  // namespace cinn_like
