// The cost model: an estimate of a launch's time, good for comparing plans and for nothing else.
// docs/cost_model.md gives the formula and the sources of its constants.
#pragma once

#include <cstdint>
#include <optional>

#include "hlir/target.h"
#include "passes/analysis/row_traits.h"
#include "passes/cuda/rows/schedule.h"
#include "passes/cuda/times.h"

namespace cinn_like {

struct Estimate {
  double microseconds = 0;
  // What is left of that when enough other work runs beside it to hide every latency.
  double throughput_microseconds = 0;
  int registers = 0;
  int64_t shared_bytes = 0;
};

int EstimateRegisters(const Profile& profile, const Schedule& schedule);
int64_t EstimateSharedBytes(const Profile& profile, const Schedule& schedule);

// Nothing if the schedule passes one of the target's limits: this is where they are all checked.
std::optional<Estimate> EstimateCost(const Profile& profile, const Schedule& schedule,
                                     const Target& target);

}  // namespace cinn_like
