// Replaces the cost model's choice of schedules by the device's own.
#pragma once

#include "cinn_like/generate/kernel_set.h"

namespace cinn_like {

// Puts each launch's winning schedules first. A winner comes from the cache or, failing that, from
// timing a few on options.tuning_device, if there is one. Which ops are fused does not change.
// With open sizes, it is the first variant that is tuned, at the typical ones.
absl::Status Tune(const Graph& graph, KernelSet& kernels, const CompileOptions& options,
                  Plan& plan);

}  // namespace cinn_like
