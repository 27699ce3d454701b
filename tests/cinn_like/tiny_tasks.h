#pragma once

#include "passes/fusion/plan.h"

namespace cinn_like {

// Adds every loop nest that can run a group to the end of its schedules for a CPU, with tasks so
// small that small tensors have many, and with streams and kept values whatever the size.
void OfferTinyTasks(const Cpu& cpu, Plan& plan);

}  // namespace cinn_like
